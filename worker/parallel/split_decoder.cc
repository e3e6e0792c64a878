#include "worker/parallel/split_decoder.h"

#include <algorithm>
#include <utility>

#include "worker/parallel/patch_layers.h"

namespace tessera::parallel {
namespace {

// A margin may reach across several thin bands.
at::Tensor WithMargins(comm::Communicator& ranks, const Bands& bands, const at::Tensor& own,
                       int level, int64_t margin) {
  // The rows of one band, counted from its first, that lie in the margins of another.
  const auto wanted = [&](int of, int by) {
    const auto within = [&](int64_t row) {
      return std::clamp<int64_t>(row - bands.FirstRow(of), 0, bands.Of(of).height) >> level;
    };
    return std::pair(within(bands.FirstRow(by) - margin), within(bands.FirstRow(by + 1) + margin));
  };
  nn::Tensors parts(bands.count(), own);
  comm::Transfers sends;
  comm::Transfers receives;
  for (int peer = 0; peer < bands.count(); ++peer) {
    if (peer == ranks.rank()) continue;
    const auto [first_sent, end_sent] = wanted(ranks.rank(), peer);
    sends.push_back({peer, own.slice(1, first_sent, end_sent), "conv"});
    const auto [first, end] = wanted(peer, ranks.rank());
    parts[peer] = own.new_empty({1, end - first, own.size(2), own.size(3)});
    receives.push_back({peer, parts[peer]});
  }
  ranks.Exchange(std::move(sends), std::move(receives)).Wait();
  return at::cat(parts, 1);
}

}  // namespace

comm::Communicator* JoinStage(Links& links) {
  return links.Join({kCfgAxis, kPatchAxis, kSequenceAxis, kTensorAxis}, "decode");
}

SplitDecoder::SplitDecoder(const nn::Network& network, const nn::Weights& weights, Links& links)
    : bands_(JoinStage(links)), input_(network.input), output_channels_(network.output().channels) {
  const auto build = [&](const nn::LayerFactory& factory) {
    if (input_.time_level > 0) {
      videos_.emplace(network, network.all(), factory, weights);
    } else {
      images_.emplace(network, factory, weights);
    }
  };
  const nn::LayerFactory device;
  bands_ == nullptr ? build(device) : build(PatchLayerFactory(&device));
  weight_bytes_ = weights.bytes_read();
}

void SplitDecoder::Decode(const at::Tensor& input,
                          const std::function<void(const at::Tensor&)>& take, int64_t tile_values) {
  const Extent whole = {input.size(1) << input_.level, input.size(2) << input_.level};
  if (bands_ == nullptr) {
    if (videos_) return videos_->Stream(input, whole, tile_values, {.extent = whole}, take);
    return take(images_->Forward(input, tile_values));
  }

  const Bands bands(whole, input_.level, bands_->size());
  // Only ranks with a band know how the frames come, so only those gather a video.
  const int root = static_cast<int>(turn_++ % (videos_ ? bands.count() : bands_->size()));
  const auto gather = [&](const at::Tensor& band) {
    const at::Tensor frames = bands_->Gather(band, 1, bands.Heights(), root, "output");
    if (frames.defined()) take(frames);
  };
  const int rank = bands_->rank();
  if (rank >= bands.count()) return gather(input.new_empty({1, 0, whole.width, output_channels_}));
  const Layout exact = {.patch_mode = PatchMode::kFullSync};
  BandExchange exchange(bands, {.urgent = bands_}, exact, {});
  const nn::Step step = {
      .extent = bands.Of(rank), .first_row = bands.FirstRow(rank), .mode = &exchange};
  if (videos_) return videos_->Stream(input, whole, tile_values, step, gather);

  const auto with_margins = [&](const at::Tensor& band, int level, int64_t margin) {
    return WithMargins(*bands_, bands, band, level, margin);
  };
  const auto share_moments = [&](const at::Tensor& moments) {
    at::Tensor table = exchange.MomentTable(moments, moments.size(3));
    table[rank].copy_(moments[0]);
    exchange.ExchangeMoments(table);
    return table;
  };
  gather(images_->Forward(input, tile_values, step,
                          {whole, bands.Tallest(), with_margins, share_moments}));
}

}  // namespace tessera::parallel
