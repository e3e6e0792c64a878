#include "worker/parallel/split_decoder.h"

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
      input_(network.input),
      output_channels_(network.output().channels),
      weight_bytes_(weights.bytes_read()) {}

void SplitDecoder::Decode(const at::Tensor& input,
                          const std::function<void(const at::Tensor&)>& take,
                          int64_t piece_values) {
  const Extent whole = {input.size(1) << input_.level, input.size(2) << input_.level};
  if (bands_ == nullptr) return stage_.Stream(input, whole, piece_values, {.extent = whole}, take);

  const Bands bands(whole, input_.level, bands_->size());
  // Only ranks with a band know how the frames come, so only those gather a clip.
  const int root =
      static_cast<int>(turn_++ % (input_.time_level > 0 ? bands.count() : bands_->size()));
  const auto gather = [&](const at::Tensor& band) {
    const at::Tensor frames = bands_->Gather(band, 1, bands.Heights(), root, "output");
    if (frames.defined()) take(frames);
  };
  const int rank = bands_->rank();
  if (rank >= bands.count()) return gather(input.new_empty({1, 0, whole.width, output_channels_}));
  const Layout exact = {.patch_mode = PatchMode::kFullSync};
  BandExchange exchange(bands, {.urgent = bands_}, exact, {});
  stage_.Stream(input, whole, piece_values,
                {.extent = bands.Of(rank), .first_row = bands.FirstRow(rank), .mode = &exchange},
                gather);
}

}  // namespace tessera::parallel
