// A VAE that takes an image in tiles where that saves memory, and gives the whole image's result up
// to rounding. A tile has the margins that its convolutions read. Each group norm gets the whole
// image's moments from a pass of its own over the tiles, so memory is paid for with time.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "common/topology/tiling.h"
#include "worker/nn/network.h"

namespace tessera::nn {

// Step::mode within a tile. A convolution pads it as if it were an image, and a group norm calls
// Normalise.
class Tile final : public ModeState {
 public:
  // At the first norm whose moments are not known, this takes the tile's share and ends its pass by
  // throwing.
  Activations Normalise(const at::Tensor& x, const kernels::GroupNormParameters& parameters,
                        const Step& step, const GroupNorm::Fused& fused);

 private:
  friend class TiledNetwork;
  struct PassEnded {};

  // At level 0, and without margins.
  int64_t first_row_ = 0;
  int64_t rows_ = 0;
  int64_t image_rows_ = 0;

  // By the norm's parameters. See kernels::BandMoments::table.
  std::map<const void*, at::Tensor> moments_;
  const void* measured_norm_ = nullptr;
  at::Tensor measured_moments_;
};

class TiledNetwork {
 public:
  // What one band of an image needs of the others. All bands make the same calls.
  struct Neighbours {
    Extent whole;
    Extent tallest_band;
    // Adds to a band at `level` the image's rows within `margin`, at level 0, of either side.
    std::function<at::Tensor(const at::Tensor& band, int level, int64_t margin)> with_margins;
    // From this band's table of moments to that of all bands.
    std::function<at::Tensor(const at::Tensor& moments)> share_moments;
  };

  // `network` is measured, has no conditioning, and is as PlanTiles asks.
  TiledNetwork(const Network& network, const LayerFactory& factory, const Weights& weights);

  // image: [1, height, width, channels]. See PlanTiles for `tile_values`.
  at::Tensor Forward(const at::Tensor& image, int64_t tile_values) const;
  // The output's band that `step` names.
  at::Tensor Forward(const at::Tensor& image, int64_t tile_values, Step step,
                     const Neighbours& neighbours) const;

 private:
  // x has the run's first margins.
  at::Tensor InTiles(const at::Tensor& x, const TileRun& run, const Step& band,
                     const Neighbours& neighbours) const;

  NetworkShape shape_;
  std::vector<std::unique_ptr<Segment>> segments_;
};

}  // namespace tessera::nn
