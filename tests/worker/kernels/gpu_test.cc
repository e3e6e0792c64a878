// What the simulator cannot show: graphs and real sizes.
#include <cmath>
#include <cstdio>
#include <vector>

#include <ATen/cuda/CUDAGraph.h>
#include <ATen/cuda/Sleep.h>
#include <c10/cuda/CUDAGuard.h>

#include "tests/worker/kernels/kernel_test.h"

namespace tessera::testing {

at::Device OpenKernelDevice() {
  at::globalContext().setAllowTF32CuDNN(false);
  at::globalContext().setAllowTF32CuBLAS(false);
  return at::Device(at::kCUDA, 0);
}

namespace {

using kernels::Activation;

using kernels::Precision;
using OnGpu = KernelTest;

TEST_P(OnGpu, AGraphReplaysEveryOperationBitForBit) {
  const c10::cuda::CUDAStreamGuard on_side_stream(c10::cuda::getStreamFromPool());
  const at::Tensor x = Random({2, 16, 16, 64});
  const at::Tensor shift = Random({2, 64});
  const kernels::GroupNormParameters norm = {8, 1e-5, Random({64}), Random({64})};
  const at::Tensor filter = Random({64, 3, 3, 64}, 0.05).permute({0, 3, 1, 2});
  const at::Tensor weight = Random({128, 64}, 0.1);
  const auto work = [&] {
    at::Tensor h = fused.GroupNorm(x, norm, {shift, /*silu=*/true}, {}).values;
    h = fused.Conv2d(h, filter, norm.bias, 1, {1, 1}, x);
    const kernels::BandMoments alone = {x.new_empty({1, 2, 2, 8}, at::kFloat)};
    fused.GroupMoments(h, {}, alone);
    h = fused.GroupNorm(h, norm, {}, alone).values;
    h = fused.DecodeLevels(fused.EncodeLevels(h.view({-1, 64}), {8}), 8, 64, GetParam()).view_as(x);
    h = fused.QuantiseRows(h).Widened(GetParam());
    h = fused.LayerNorm(h, norm.weight, norm.bias, 1e-5, Precision::kSame).values;
    h = fused.Linear(h, weight, {}, Activation::kGeglu, {}, {}, {});
    return fused.Linear(h, weight.slice(0, 64), norm.bias, Activation::kNone, x, {}, {});
  };
  work();
  at::cuda::CUDAGraph graph;
  graph.capture_begin({0, 0}, cudaStreamCaptureModeThreadLocal);
  const at::Tensor replayed = work();
  const at::Tensor rows = x.view({-1, 64}).slice(0, 0, 40);
  const at::Tensor of_new_shape = fused.Linear(rows, weight, {}, Activation::kNone, {}, {}, {});
  graph.capture_end();

  x.copy_(Random(x.sizes()));
  graph.replay();
  EXPECT_TRUE(at::equal(replayed, work()));
  EXPECT_TRUE(IsRounded(of_new_shape, at::linear(Exact(rows), Exact(weight))));
}

// Each kernel may start before the previous one has ended, and must wait for its results.
TEST_P(OnGpu, KernelsBackToBackGiveWhatTheyDoApart) {
  const at::Tensor x = Random({2, 1024, 1280});
  const at::Tensor bias = Random({1280});
  const at::Tensor expanding = Random({3840, 1280}, 0.03);
  const at::Tensor square = Random({1280, 1280}, 0.03);
  const auto blocks = [&](const std::function<void()>& between) {
    // The host gets ahead of the card, as in a graph.
    at::cuda::sleep(20'000'000);
    at::Tensor h = x;
    for (int block = 0; block < 4; ++block) {
      at::Tensor y = fused.LayerNorm(h, bias, bias, 1e-5, Precision::kSame).values;
      between();
      y = fused.Linear(y, expanding, {}, Activation::kNone, {}, {}, {});
      between();
      y = fused.Attention(y.slice(2, 0, 1280), y.slice(2, 1280), 64, /*causal=*/false, {});
      between();
      h = fused.Linear(y, square, bias, Activation::kNone, h, {}, {});
      between();
    }
    return h;
  };
  const at::Tensor apart = blocks([] { c10::cuda::device_synchronize(); });
  EXPECT_TRUE(at::equal(blocks([] {}), apart));
}

TEST_P(OnGpu, GroupNormAtRealSizes) {
  for (const std::vector<int64_t>& shape : std::vector<std::vector<int64_t>>{
           {2, 128, 128, 320}, {2, 32, 32, 2560}, {1, 512, 512, 128}}) {
    const at::Tensor x = Random(shape, 2, 1);
    const at::Tensor weight = Random({shape[3]});
    EXPECT_TRUE(IsRounded(
        fused.GroupNorm(x, {32, 1e-6, weight, weight}, {.silu = true}, {}).values,
        aten.GroupNorm(Exact(x), {32, 1e-6, Exact(weight), Exact(weight)}, {.silu = true}, {})
            .values));
  }
}

// Small whole numbers, whose sums are exact in fp32 in whichever order an algorithm takes them.
TEST_P(OnGpu, ProductsAtRealSizes) {
  const auto whole = [&](at::IntArrayRef shape) { return at::randint(-1, 2, shape).to(options); };
  for (const int64_t rows : {2, 154, 2048}) {
    const at::Tensor x = whole({rows, 5120});
    const at::Tensor weight = whole({1280, 5120});
    const at::Tensor bias = whole({1280});
    const at::Tensor residual = whole({rows, 1280});
    const at::Tensor exact = at::linear(Exact(x), Exact(weight), Exact(bias)) + Exact(residual);
    ways.Rewind();
    do {
      at::Tensor y = fused.Linear(x, weight, bias, Activation::kNone, residual, {}, {});
      EXPECT_TRUE(IsRounded(y, exact, 1)) << ways.current();
      y.fill_(NAN);
    } while (ways.Next());
  }
}

// LibTorch decides both, and they are most of what attention with heads of 128 costs.
TEST_P(OnGpu, JointAttentionTakesCudnnOnHopperAndLeavesItsResultByToken) {
  if (GetParam() == at::kFloat) GTEST_SKIP() << "cuDNN attends in 16 bits";
  const at::Tensor heads = Random({2, 4608, 3, 24, 128}).permute({2, 0, 3, 1, 4});
  const at::Tensor mixed = at::scaled_dot_product_attention(heads[0], heads[1], heads[2]);
  EXPECT_TRUE(mixed.transpose(1, 2).is_contiguous());
  if (!fused.Uses(kernels::Form::kHopperAttention)) return;
  EXPECT_EQ(at::_fused_sdp_choice(heads[0], heads[1], heads[2]),
            static_cast<int64_t>(at::SDPBackend::cudnn_attention));
}

// Many tiles for each multiprocessor.
TEST_P(OnGpu, ConvolutionsAtRealSizes) {
  const auto whole = [&](at::IntArrayRef shape) { return at::randint(-1, 2, shape).to(options); };
  const at::Tensor x = whole({2, 128, 120, 320});
  const at::Tensor filter = kernels::ChannelsFirst(whole({320, 3, 3, 320}));
  const at::Tensor bias = whole({320});
  const at::Tensor exact = aten.Conv2d(x.to(at::kDouble), filter.to(at::kDouble),
                                       bias.to(at::kDouble), 1, {1, 1}, x.to(at::kDouble));
  do {
    at::Tensor y = fused.Conv2d(x, filter, bias, 1, {1, 1}, x);
    // bf16 has whole numbers up to 256, and fp32 may go through a transform.
    EXPECT_LT((y - exact).abs().max().item<double>(), 0.01) << ways.current();
    y.fill_(NAN);
  } while (ways.Next());
}

// Equal samples, of which the last lies beyond element 2^31. Takes 10 GB.
TEST_P(OnGpu, IndicesBeyond32Bits) {
  if (GetParam() != at::kHalf) GTEST_SKIP() << "one dtype is enough";
  const at::Tensor sample = Random({1, 256, 256, 128});
  const at::Tensor x = sample.expand({257, -1, -1, -1}).contiguous();
  const at::Tensor weight = Random({128});
  const auto repeats = [&](const auto& operation) {
    return at::equal(operation(x).slice(0, -1), operation(sample));
  };
  EXPECT_TRUE(repeats([&](const at::Tensor& input) {
    return fused.GroupNorm(input, {32, 1e-5, weight, weight}, {.silu = true}, {}).values;
  }));
  EXPECT_TRUE(repeats([&](const at::Tensor& input) {
    return fused.LayerNorm(input, weight, weight, 1e-5, Precision::kSame).values;
  }));
  EXPECT_TRUE(
      repeats([&](const at::Tensor& input) { return fused.Activate(input, Activation::kGeglu); }));
  const at::Tensor filter = kernels::ChannelsFirst(Random({128, 3, 3, 128}, 0.03));
  EXPECT_TRUE(repeats([&](const at::Tensor& input) {
    return fused.Conv2d(input, filter, weight, 1, {1, 1}, input);
  }));
}

INSTANTIATE_TEST_SUITE_P(, OnGpu, KernelTest::Dtypes(), KernelTest::NameOf);

}  // namespace
}  // namespace tessera::testing

int main(int argc, char** argv) {
  constexpr int kSkipped = 77;
  ::testing::InitGoogleTest(&argc, argv);
  if (at::hasCUDA()) return RUN_ALL_TESTS();
  std::puts("skipped: there is no GPU");
  return kSkipped;
}
