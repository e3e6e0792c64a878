#pragma once

#include <vector>

#include "common/topology/model_shape.h"
#include "worker/nn/step_cache.h"

namespace tessera::tasks {

// DeepCache (Ma et al., CVPR 2024): only every so many steps run a UNet's deeper levels, and the
// others take their last result.
class DeepCache final : public nn::StepCache {
 public:
  // `deep` is the network's DeepSegments.
  DeepCache(SegmentRange deep, int interval) : cuts_({deep.begin, deep.end}), interval_(interval) {}

  const std::vector<int>& cuts() const override { return cuts_; }

  bool Skips(int step, const at::Tensor& /*sums*/) override { return step % interval_ != 0; }
  nn::Tensors Restore(const nn::Tensors& /*values*/) const override { return kept_; }

  void Store(const nn::Tensors& /*values*/, const nn::Tensors& outputs) override {
    kept_.clear();
    // Copies, so that a row that waits does not keep its whole batch's alive.
    for (const at::Tensor& output : outputs) kept_.push_back(output.clone());
  }

 private:
  std::vector<int> cuts_;
  int interval_;
  nn::Tensors kept_;
};

}  // namespace tessera::tasks
