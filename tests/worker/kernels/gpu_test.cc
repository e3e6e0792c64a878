// What the simulator cannot show: graphs, real sizes, and the switch.
#include <cmath>
#include <cstdlib>
#include <vector>

#include <ATen/cuda/CUDAGraph.h>
#include <c10/core/GradMode.h>
#include <c10/cuda/CUDAGuard.h>

#include "tests/worker/kernels/kernel_test.h"
#include "worker/kernels/choice.h"
#include "worker/kernels/gpu/runtime.h"

namespace tessera::testing {

std::optional<at::Device> OpenKernelDevice() {
  if (!at::hasCUDA()) return std::nullopt;
  at::globalContext().setAllowTF32CuDNN(false);
  at::globalContext().setAllowTF32CuBLAS(false);
  return at::Device(at::kCUDA, 0);
}

namespace {

using kernels::Activation;

// Exits with a bit for each case in which the kernels are chosen.
[[noreturn]] void ExitWithChoices(const char* setting) {
  unsetenv("TESSERA_FUSED_KERNELS");
  if (setting != nullptr) setenv("TESSERA_FUSED_KERNELS", setting, /*replace=*/1);
  const auto is_fused = [](at::Device device, bool autograd) {
    const c10::AutoGradMode mode(autograd);
    return &kernels::OpsFor(device) == &kernels::BuiltFusedOps() ? 1 : 0;
  };
  std::_Exit(is_fused(at::kCUDA, false) + 2 * is_fused(at::kCUDA, true) +
             4 * is_fused(at::kCPU, false));
}

// In a child each time, since the setting is read once.
TEST(KernelSwitchDeathTest, IsOnOnlyByRequestOnAGpuWithoutAutograd) {
  EXPECT_EXIT(ExitWithChoices(nullptr), ::testing::ExitedWithCode(0), "");
  EXPECT_EXIT(ExitWithChoices("0"), ::testing::ExitedWithCode(0), "");
  EXPECT_EXIT(ExitWithChoices("1"), ::testing::ExitedWithCode(1), "");
}

using OnGpu = KernelTest;

TEST_P(OnGpu, AGraphReplaysEveryOperationBitForBit) {
  const c10::cuda::CUDAStreamGuard on_side_stream(c10::cuda::getStreamFromPool());
  const at::Tensor x = Random({2, 16, 16, 64});
  const at::Tensor shift = Random({2, 64});
  const kernels::GroupNormParameters norm = {8, 1e-5, Random({64}), Random({64})};
  const at::Tensor filter = Random({64, 3, 3, 64}, 0.05).permute({0, 3, 1, 2});
  const at::Tensor weight = Random({128, 64}, 0.1);
  const auto work = [&] {
    at::Tensor h = fused.GroupNorm(x, shift, norm, /*silu=*/true);
    h = fused.Conv2d(h, filter, norm.bias, 1, {1, 1}, x);
    const at::Tensor moments = fused.GroupMoments(h, {}, norm.groups);
    h = fused.GroupNormApply(h, {}, moments.select(1, 0), kernels::VarianceOf(moments), norm,
                             false);
    h = fused.DecodeLevels(fused.EncodeLevels(h.view({-1, 64}), {8}), 8, 64, GetParam()).view_as(x);
    const auto [values, scales] = fused.QuantiseRows(h.view({-1, 64}));
    h = (values.to(at::kFloat) * scales).to(GetParam()).view_as(x);
    h = fused.LayerNorm(h, norm.weight, norm.bias, 1e-5);
    h = fused.Linear(h, weight, {}, Activation::kGeglu, {});
    return fused.Linear(h, weight.slice(0, 64), norm.bias, Activation::kNone, x);
  };
  work();
  at::cuda::CUDAGraph graph;
  graph.capture_begin({0, 0}, cudaStreamCaptureModeThreadLocal);
  const at::Tensor replayed = work();
  const at::Tensor rows = x.view({-1, 64}).slice(0, 0, 40);
  const at::Tensor of_new_shape = fused.Linear(rows, weight, {}, Activation::kNone, {});
  graph.capture_end();

  x.copy_(Random(x.sizes()));
  graph.replay();
  EXPECT_TRUE(at::equal(replayed, work()));
  EXPECT_TRUE(IsRounded(of_new_shape, at::linear(Exact(rows), Exact(weight))));
}

TEST_P(OnGpu, GroupNormAtRealSizes) {
  for (const std::vector<int64_t>& shape : std::vector<std::vector<int64_t>>{
           {2, 128, 128, 320}, {2, 32, 32, 2560}, {1, 512, 512, 128}}) {
    const at::Tensor x = Random(shape, 2, 1);
    const at::Tensor weight = Random({shape[3]});
    EXPECT_TRUE(
        IsRounded(fused.GroupNorm(x, {}, {32, 1e-6, weight, weight}, true),
                  aten.GroupNorm(Exact(x), {}, {32, 1e-6, Exact(weight), Exact(weight)}, true)));
  }
}

// Small whole numbers, whose sums are exact in fp32 in whichever order an algorithm takes them.
TEST_P(OnGpu, ProductsAtRealSizes) {
  using kernels::gpu::Element;
  const Element element = GetParam() == at::kFloat  ? Element::kFp32
                          : GetParam() == at::kHalf ? Element::kFp16
                                                    : Element::kBf16;
  const auto whole = [&](at::IntArrayRef shape) { return at::randint(-1, 2, shape).to(options); };
  for (const int64_t rows : {2, 154, 2048}) {
    const at::Tensor x = whole({rows, 5120});
    const at::Tensor weight = whole({1280, 5120});
    const at::Tensor bias = whole({1280});
    const at::Tensor residual = whole({rows, 1280});
    const at::Tensor y = at::full_like(residual, NAN);
    // Not through FusedOps, which would turn to ATen if there were no algorithm.
    ASSERT_TRUE(kernels::gpu::Multiply({element, rows, 5120, 1280, x.data_ptr(), weight.data_ptr(),
                                        bias.data_ptr(), residual.data_ptr(), y.data_ptr()}));
    EXPECT_TRUE(
        IsRounded(y, at::linear(Exact(x), Exact(weight), Exact(bias)) + Exact(residual), 1));
  }
}

// Equal samples, of which the last lies beyond element 2^31. Takes 9 GB.
TEST_P(OnGpu, IndicesBeyond32Bits) {
  if (GetParam() != at::kHalf) GTEST_SKIP() << "one dtype is enough";
  const at::Tensor sample = Random({1, 256, 256, 128});
  const at::Tensor x = sample.expand({257, -1, -1, -1}).contiguous();
  const at::Tensor weight = Random({128});
  const auto repeats = [&](const auto& operation) {
    return at::equal(operation(x).slice(0, -1), operation(sample));
  };
  EXPECT_TRUE(repeats([&](const at::Tensor& input) {
    return fused.GroupNorm(input, {}, {32, 1e-5, weight, weight}, /*silu=*/true);
  }));
  EXPECT_TRUE(repeats(
      [&](const at::Tensor& input) { return fused.LayerNorm(input, weight, weight, 1e-5); }));
  EXPECT_TRUE(
      repeats([&](const at::Tensor& input) { return fused.Activate(input, Activation::kGeglu); }));
}

INSTANTIATE_TEST_SUITE_P(, OnGpu, KernelTest::Dtypes(), KernelTest::NameOf);

}  // namespace
}  // namespace tessera::testing
