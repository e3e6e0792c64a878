#pragma once

#include <vector>

#include "common/topology/model_shape.h"
#include "worker/nn/step_cache.h"

namespace tessera::tasks {

// ParaAttention's first-block cache, as diffusers has it. A transformer's first block runs in every
// step. While its residual stays near what it was when the other blocks last ran, they are skipped,
// and what they added then is added again.
class FirstBlockCache final : public nn::StepCache {
 public:
  static bool Suits(const NetworkShape& network) {
    return network.blocks.end - network.blocks.begin > 1;
  }

  // `threshold` bounds the residual's mean absolute change, over its mean absolute value then.
  FirstBlockCache(const NetworkShape& network, float threshold);

  const std::vector<int>& cuts() const override { return cuts_; }
  at::Tensor Measure(const nn::Tensors& values) override;
  bool Skips(int step, const at::Tensor& sums) override;
  std::vector<ValueId> bases() const override { return {after_first_}; }
  nn::Tensors Restore(const nn::Tensors& values) const override;
  void Store(const nn::Tensors& values, const nn::Tensors& outputs) override;

 private:
  std::vector<int> cuts_;
  ValueId before_first_;
  ValueId after_first_;
  float threshold_;

  at::Tensor first_residual_now_;  // From Measure to Skips.
  // Of the latest step that ran every block.
  at::Tensor first_residual_;
  at::Tensor others_residual_;
};

}  // namespace tessera::tasks
