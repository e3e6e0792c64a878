#include "worker/nn/tiled_network.h"

#include <algorithm>
#include <utility>

namespace tessera::nn {

Activations Tile::Normalise(const at::Tensor& x, const kernels::GroupNormParameters& parameters,
                            const Step& step, const GroupNorm::Fused& fused) {
  if (const auto known = moments_.find(&parameters); known != moments_.end())
    return kernels::GroupNorm(x, parameters, fused, {.table = known->second});
  const at::Tensor table = x.new_empty({1, 1, 2, parameters.groups}, at::kFloat);
  kernels::GroupMoments(
      x.narrow(1, (first_row_ - step.first_row) >> step.level, rows_ >> step.level), fused.shift,
      {.table = table, .share = static_cast<double>(rows_) / static_cast<double>(image_rows_)});
  measured_norm_ = &parameters;
  measured_moments_ = measured_moments_.defined() ? measured_moments_ + table : table;
  throw PassEnded();
}

TiledNetwork::TiledNetwork(const Network& network, const LayerFactory& factory,
                           const Weights& weights)
    : shape_(static_cast<const NetworkShape&>(network)) {
  for (const Builder<Segment>& build : network.builders)
    segments_.push_back(build(factory, weights));
}

at::Tensor TiledNetwork::Forward(const at::Tensor& image, int64_t tile_values) const {
  const Extent whole = {image.size(1) << shape_.input.level, image.size(2) << shape_.input.level};
  return Forward(image, tile_values, {.extent = whole},
                 {whole, whole, [](const at::Tensor& band, int, int64_t) { return band; },
                  [](const at::Tensor& moments) { return moments; }});
}

at::Tensor TiledNetwork::Forward(const at::Tensor& image, int64_t tile_values, Step step,
                                 const Neighbours& neighbours) const {
  at::Tensor x = image;
  for (const TileRun& run : PlanTiles(shape_, neighbours.tallest_band, tile_values)) {
    if (run.rows == 0) {
      step.level = shape_.value(run.range.end).level;
      x = segments_[run.range.begin]->Forward({x}, step)[0];
    } else {
      x = neighbours.with_margins(x, shape_.value(run.range.begin).level, run.margins.front());
      x = InTiles(x, run, step, neighbours);
    }
  }
  return x;
}

at::Tensor TiledNetwork::InTiles(const at::Tensor& x, const TileRun& run, const Step& band,
                                 const Neighbours& neighbours) const {
  const Extent whole = neighbours.whole;
  Tile tile;
  tile.image_rows_ = whole.height;
  const auto run_tile = [&] {
    at::Tensor y = x;
    Step step = {.first_row = std::max<int64_t>(0, band.first_row - run.margins.front()),
                 .mode = &tile};
    for (ValueId id = run.range.begin;; ++id) {
      const int64_t margin = run.margins[id - run.range.begin];
      const int64_t first = std::max<int64_t>(0, tile.first_row_ - margin);
      const int64_t rows = std::min(whole.height, tile.first_row_ + tile.rows_ + margin) - first;
      const int level = shape_.value(id).level;
      y = y.narrow(1, (first - step.first_row) >> level, rows >> level);
      if (id == run.range.end) return y;
      step.first_row = first;
      step.extent = {rows, whole.width};
      step.level = shape_.value(id + 1).level;
      y = segments_[id]->Forward({y}, step)[0];
    }
  };

  const int level = shape_.value(run.range.end).level;
  at::Tensor output;
  while (true) {
    for (int64_t done = 0; done < band.extent.height; done += run.rows) {
      tile.first_row_ = band.first_row + done;
      tile.rows_ = std::min(run.rows, band.extent.height - done);
      try {
        const at::Tensor y = run_tile();
        if (done == 0) output = y.new_empty({1, band.extent.height >> level, y.size(2), y.size(3)});
        output.narrow(1, done >> level, y.size(1)).copy_(y);
      } catch (const Tile::PassEnded&) {
        continue;
      }
    }
    if (output.defined()) return output;
    tile.moments_[tile.measured_norm_] =
        neighbours.share_moments(std::exchange(tile.measured_moments_, {}));
  }
}

}  // namespace tessera::nn
