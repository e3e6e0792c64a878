#include "worker/parallel/profile.h"

#include <algorithm>
#include <chrono>

#include "worker/nn/stage.h"

namespace tessera::parallel {

std::vector<int64_t> ProfileSegments(const nn::Network& network, const nn::Weights& weights,
                                     Extent extent) {
  using Clock = std::chrono::steady_clock;
  // The fastest of these counts: the first picks algorithms, and any may be interrupted.
  constexpr int kRuns = 4;
  const at::TensorOptions& options = weights.options();
  const at::TensorOptions fp32 = options.dtype(at::kFloat);
  const nn::Conditioning conditioning = nn::RandomConditioning(network.conditioning, options);

  std::vector<int64_t> microseconds;
  for (int i = 0; i < network.size(); ++i) {
    nn::Stage stage(network, {i, i + 1}, nn::LayerFactory(), weights);
    const nn::ContextCache context = stage.Precompute(conditioning);
    nn::Tensors inputs;
    for (const ValueId id : network.InputsOf({i, i + 1})) {
      const auto [height, width] = network.value(id).ExtentIn({extent, network.text_tokens()});
      inputs.push_back(at::randn({1, height, width, network.value(id).channels}, options));
    }
    Clock::duration fastest = Clock::duration::max();
    for (int run = 0; run < kRuns; ++run) {
      nn::Step step = {.extent = extent, .text = {network.text_tokens(), 0, 1}};
      const Clock::time_point start = Clock::now();
      // Reading a value waits for the device.
      stage.Forward(stage.range(), inputs, at::ones({1}, fp32), context, step)
          .back()
          .flatten()[0]
          .item();
      fastest = std::min(fastest, Clock::now() - start);
    }
    microseconds.push_back(std::chrono::duration_cast<std::chrono::microseconds>(fastest).count());
  }
  return microseconds;
}

}  // namespace tessera::parallel
