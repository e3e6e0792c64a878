#pragma once

#include <memory>
#include <vector>

#include "common/base/choices.h"
#include "worker/comm/communicator.h"
#include "worker/nn/layer_factory.h"

namespace tessera::parallel {

// `tensor=T`: this rank has its Share of the channels from each expanding layer to the contracting
// one, after which the ranks sum their results (Shoeybi et al., Megatron-LM, 2019). It reads only
// its slices of those layers' weights. All other layers are whole on every rank.
class TensorLayerFactory final : public nn::WrappingLayerFactory {
 public:
  TensorLayerFactory(const LayerFactory* inner, comm::Communicator& slices, TensorScope scope)
      : WrappingLayerFactory(inner), slices_(slices), scope_(scope) {}

  std::unique_ptr<nn::Linear> MakeFusedLinear(const std::vector<nn::Weights>& sections,
                                              const nn::Linear::Spec& spec) const override;
  std::unique_ptr<nn::Conv> MakeConv(const nn::Weights& weights,
                                     const nn::Conv::Spec& spec) const override;
  std::unique_ptr<nn::GroupNorm> MakeGroupNorm(const nn::Weights& weights,
                                               const nn::GroupNorm::Spec& spec) const override;
  std::unique_ptr<nn::Attention> MakeAttention(const nn::Attention::Spec& spec) const override;
  std::unique_ptr<nn::RmsNorm> MakeRmsNorm(const std::vector<nn::Weights>& sections,
                                           const nn::RmsNorm::Spec& spec) const override;
  int64_t OwnHeads(int64_t heads) const override {
    return inner().OwnHeads(SplitsAttention() ? OwnShare(heads).count : heads);
  }

 private:
  bool SplitsAttention() const { return scope_ == TensorScope::kAll; }
  Share OwnShare(int64_t units) const { return {units, slices_.rank(), slices_.size()}; }

  comm::Communicator& slices_;
  TensorScope scope_;
};

}  // namespace tessera::parallel
