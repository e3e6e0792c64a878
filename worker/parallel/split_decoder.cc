#include "worker/parallel/split_decoder.h"

#include <utility>

#include "worker/parallel/patch_layers.h"

namespace tessera::parallel {
namespace {

nn::Stage Build(const nn::Network& network, const nn::Weights& weights, bool in_bands) {
  const SegmentRange all = {0, network.output_id()};
  if (in_bands) return {network, all, PatchLayerFactory(), weights};
  return {network, all, nn::LayerFactory(), weights};
}

}  // namespace

SplitDecoder::SplitDecoder(const nn::Network& network, const nn::Weights& weights, Links& links)
    : bands_(links.Join({kCfgAxis, kPatchAxis, kTensorAxis}, "decode")),
      stage_(Build(network, weights, bands_ != nullptr)),
      input_level_(network.input.level),
      output_channels_(network.output().channels),
      weight_bytes_(weights.bytes_read()) {}

at::Tensor SplitDecoder::Decode(const at::Tensor& input) {
  const Extent whole = {input.size(1) << input_level_, input.size(2) << input_level_};
  nn::Step step = {.extent = whole};
  if (bands_ == nullptr) return stage_.Forward({input}, {}, {}, step)[0];

  const Bands bands(whole, input_level_, bands_->size());
  at::Tensor band = input.new_empty({1, 0, whole.width, output_channels_});
  if (bands_->rank() < bands.count()) {
    const Layout exact = {.patch_mode = PatchMode::kFullSync};
    BandExchange exchange({}, bands, {.urgent = bands_}, exact);
    step = {.extent = bands.Of(bands_->rank()),
            .first_row = bands.FirstRow(bands_->rank()),
            .mode = &exchange};
    band = stage_.Forward({input}, {}, {}, step)[0];
  }
  const int root = std::exchange(turn_, (turn_ + 1) % bands_->size());
  return bands_->Gather(band, 1, bands.Heights(), root, "output");
}

}  // namespace tessera::parallel
