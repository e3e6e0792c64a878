#include "worker/parallel/patch.h"

#include <algorithm>

#include "worker/parallel/patch_layers.h"

namespace tessera::parallel {

BandRunner::BandRunner(const nn::Network& network, nn::SegmentRange range,
                       const nn::Weights& weights, BandExchange::Links links,
                       BandExchange::Options options)
    : stage_(network, range, PatchLayerFactory(), weights),
      links_(links),
      options_(options),
      ends_network_(range.end == network.output_id()) {
  for (const nn::SegmentSpec& segment : network.segments) {
    deepest_level_ = std::max(deepest_level_, segment.output.level);
  }
  for (const nn::ValueId id : nn::OutputsOf(network, range)) {
    const auto [channels, level] = network.value(id);
    empty_outputs_.emplace_back(at::empty({1, 0, 1, channels}, weights.options()), level);
  }
}

Bands BandRunner::Cut(nn::Extent whole) const {
  return {whole, deepest_level_, links_.urgent->size()};
}

nn::Extent BandRunner::PartOf(nn::Extent whole) const {
  return Cut(whole).Of(links_.urgent->rank());
}

Tensors BandRunner::Run(const Tensors& inputs, const Batch& batch) {
  const Bands bands = Cut(batch.extent);
  const int rank = links_.urgent->rank();
  Tensors outputs;
  if (rank < bands.count()) {
    BandExchange exchange(batch, bands, links_, options_);
    nn::Step step = {.extent = bands.Of(rank), .mode = &exchange};
    outputs = stage_.Forward(inputs, batch.Join(&Row::timestep), batch.Join(&Row::memory), step);
    exchange.Finish();
  } else {
    for (const auto& [empty, level] : empty_outputs_) {
      outputs.push_back(empty.expand({batch.size(), 0, batch.extent.AtLevel(level).width, -1}));
    }
  }
  if (!ends_network_) return outputs;

  std::vector<int64_t> heights(links_.urgent->size());
  for (int band = 0; band < bands.count(); ++band) heights[band] = bands.Of(band).height;
  return {links_.urgent->AllGather(outputs[0], 1, heights)};
}

}  // namespace tessera::parallel
