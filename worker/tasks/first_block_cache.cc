#include "worker/tasks/first_block_cache.h"

#include <utility>

namespace tessera::tasks {

FirstBlockCache::FirstBlockCache(const NetworkShape& network, float threshold)
    : cuts_({network.blocks.begin, network.blocks.begin + 1, network.blocks.end}),
      before_first_(network.segments.at(network.blocks.begin).inputs[0]),
      after_first_(network.segments.at(network.blocks.begin).outputs[0]),
      threshold_(threshold) {
  // The network's own input and output are whole, where the values between are a rank's part.
  TORCH_CHECK(cuts_.front() > 0 && cuts_.back() < network.size(),
              "a transformer's blocks must have a segment before them and one after");
}

at::Tensor FirstBlockCache::Measure(const nn::Tensors& values) {
  first_residual_now_ = values[after_first_] - values[before_first_];
  if (!first_residual_.defined()) return {};
  const at::Tensor change = (first_residual_now_ - first_residual_).abs_().sum(at::kFloat);
  return at::stack({change, first_residual_.abs().sum(at::kFloat)});
}

bool FirstBlockCache::Skips(int /*step*/, const at::Tensor& sums) {
  at::Tensor now = std::move(first_residual_now_);
  // False for a residual that is not a number.
  if (sums.defined() && sums[0].item<double>() <= threshold_ * sums[1].item<double>()) return true;
  first_residual_ = std::move(now);
  return false;
}

nn::Tensors FirstBlockCache::Restore(const nn::Tensors& values) const {
  return {values[after_first_] + others_residual_};
}

void FirstBlockCache::Store(const nn::Tensors& values, const nn::Tensors& outputs) {
  others_residual_ = outputs.at(0) - values[after_first_];
}

}  // namespace tessera::tasks
