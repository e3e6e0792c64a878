#include "worker/nn/offloading_layers.h"

#include <gtest/gtest.h>

#include "worker/engine/counting_allocator.h"
#include "worker/nn/host_copy.h"

namespace tessera::testing {
namespace {

TEST(HostCopy, RestoresAnyTensor) {
  const at::Tensor of_several_pieces = at::arange(5'000'001, at::kInt);
  for (const at::Tensor& tensor : {of_several_pieces, at::randn({3, 5}).to(at::kBFloat16).t(),
                                   at::arange(9).narrow(0, 4, 2), at::ones({}), at::ones({0, 2})}) {
    const nn::HostCopy copy(tensor);
    const at::Tensor restored = copy.Restore();
    EXPECT_EQ(restored.dtype(), tensor.dtype());
    EXPECT_TRUE(at::equal(restored, tensor)) << tensor.sizes();
    EXPECT_EQ(copy.bytes(), static_cast<int64_t>(tensor.nbytes()));
  }
}

TEST(OffloadedLayers, GiveTheSameBitsFromOneBuffer) {
  const nn::Weights weights(weights::Checkpoint::Random(), at::kFloat);
  // The buffer grows under the first two.
  const std::vector<int64_t> widths = {33, 100, 256, 256, 256, 7};
  const auto build = [&](const nn::LayerFactory& factory) {
    std::vector<std::unique_ptr<nn::Linear>> layers;
    for (int64_t i = 1; i < std::ssize(widths); ++i)
      layers.push_back(factory.MakeLinear(weights.Scope("layer", i), {widths[i - 1], widths[i]}));
    return layers;
  };
  const auto run = [](const auto& layers, at::Tensor x) {
    nn::Step step;
    for (const auto& layer : layers) x = layer->Forward(x, step);
    return x;
  };
  engine::CountCpuTensors(0);
  const int64_t before = engine::CpuTensorBytes();
  const nn::LayerFactory resident;
  const nn::OffloadingLayerFactory offloading(&resident);
  const auto offloaded = build(offloading);
  constexpr int64_t kLargest = int64_t{4} * 257 * 256;
  EXPECT_EQ(weights.bytes_read() - offloading.bytes_saved(), kLargest);
  EXPECT_LT(engine::CpuTensorBytes() - before, kLargest + 4096);

  for (int pass = 0; pass < 2; ++pass) {
    const at::Tensor x = at::randn({1, 5, widths[0]});
    EXPECT_TRUE(at::equal(run(offloaded, x), run(build(resident), x)));
  }
}

}  // namespace
}  // namespace tessera::testing
