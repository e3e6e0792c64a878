#include "worker/parallel/weight_shards.h"

#include <memory>
#include <utility>

namespace tessera::parallel {

class WeightShards::ShardedSegment final : public nn::Segment {
 public:
  ShardedSegment(std::unique_ptr<Segment> inner, WeightShards& shards, size_t shard)
      : inner_(std::move(inner)), shards_(shards), shard_(shard) {}

  at::Tensor Precompute(const nn::Conditioning& conditioning, nn::Step& step) const override {
    return shards_.WithWeights(
        shard_, [&] { return nn::Tensors{inner_->Precompute(conditioning, step)}; })[0];
  }

  nn::Tensors Forward(const nn::Tensors& inputs, nn::Step& step) const override {
    return shards_.WithWeights(shard_, [&] { return inner_->Forward(inputs, step); });
  }

 private:
  std::unique_ptr<Segment> inner_;
  WeightShards& shards_;
  size_t shard_;
};

nn::Network WeightShards::Wrap(nn::Network network) {
  for (nn::Builder<nn::Segment>& build : network.builders) {
    build = [this, build](const nn::LayerFactory& factory, const nn::Weights& weights) {
      nn::Tensors parameters;
      std::unique_ptr<nn::Segment> whole = build(factory, weights.KeptIn(parameters));
      return std::make_unique<ShardedSegment>(std::move(whole), *this,
                                              AddShard(parameters, weights));
    };
  }
  return network;
}

size_t WeightShards::AddShard(const nn::Tensors& parameters, const nn::Weights& weights) {
  Shard shard;
  int64_t total = 0;
  for (const at::Tensor& parameter : parameters) {
    shard.slots.push_back({parameter, parameter.sizes().vec(), parameter.strides().vec(), total});
    total += parameter.numel();
  }
  const int64_t own_size = (total + holders_.size() - 1) / holders_.size();
  const at::Tensor flat = at::zeros({holders_.size() * own_size}, weights.options());
  for (const Slot& slot : shard.slots) {
    flat.as_strided(slot.sizes, slot.strides, slot.offset).copy_(slot.tensor);
    slot.tensor.set_();
  }
  shard.own = weights.Keep(flat.narrow(0, holders_.rank() * own_size, own_size).clone());
  parameters_saved_ += total - own_size;
  shards_.push_back(std::move(shard));
  return shards_.size() - 1;
}

WeightShards::Gathering WeightShards::StartGathering(size_t shard) {
  const at::Tensor& own = shards_[shard].own;
  const at::Tensor flat = own.new_empty({holders_.size(), own.size(0)});
  flat[holders_.rank()].copy_(own);
  comm::Transfers sends;
  comm::Transfers receives;
  for (int peer = 0; peer < holders_.size(); ++peer) {
    if (peer == holders_.rank()) continue;
    sends.push_back({peer, own, "weights"});
    receives.push_back({peer, flat[peer]});
  }
  return {flat, holders_.Exchange(std::move(sends), std::move(receives), "all_gather")};
}

nn::Tensors WeightShards::WithWeights(size_t shard, const std::function<nn::Tensors()>& work) {
  Gathering current = next_.flat.defined() ? std::exchange(next_, {}) : StartGathering(shard);
  if (shard + 1 < shards_.size()) next_ = StartGathering(shard + 1);
  current.arrival.Wait();
  // The layers hold these same tensors, so this puts the memory under them and takes it away.
  for (const Slot& slot : shards_[shard].slots) {
    slot.tensor.set_(current.flat.storage(), slot.offset, slot.sizes, slot.strides);
  }
  nn::Tensors result = work();
  for (const Slot& slot : shards_[shard].slots) slot.tensor.set_();
  return result;
}

// It gathers ahead as the others do, since they may wait for this rank between two segments.
void WeightShards::SitOut(size_t first, size_t count) {
  for (size_t shard = first; shard < first + count; ++shard)
    WithWeights(shard, [] { return nn::Tensors(); });
}

void WeightShards::SkipAhead() { std::exchange(next_, {}).arrival.Wait(); }

}  // namespace tessera::parallel
