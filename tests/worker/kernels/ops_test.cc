#include "worker/kernels/ops.h"

#include <utility>

#include <c10/core/GradMode.h>

#include "tests/support/tensors.h"

namespace tessera::testing {
namespace {

at::Tensor NormalizeInHalves(const at::Tensor& x, const at::Tensor& shift,
                             const kernels::GroupNormParameters& parameters) {
  const at::Tensor moments = kernels::GroupMoments(x, shift, parameters.groups);
  return kernels::GroupNormApply(x, shift, moments.select(1, 0), kernels::VarianceOf(moments),
                                 parameters,
                                 /*silu=*/true);
}

// Small whole numbers, whose sums are exact in any order.
TEST(Linear, FewRowsByALargeWeightOfAnyHeight) {
  at::manual_seed(0);
  const c10::NoGradGuard as_in_a_worker;
  const auto whole = [](at::IntArrayRef shape) { return at::randint(-2, 3, shape, at::kFloat); };
  for (const auto& [out, in] : {std::pair(768, 768), {1041, 520}, {17, 40000}}) {
    const at::Tensor weight = whole({out, in});
    for (const int64_t rows : {3, 4, 15, 16}) {
      const at::Tensor x = whole({rows, 1, in});
      for (const at::Tensor& bias : {at::Tensor(), whole({out})}) {
        const at::Tensor y = kernels::Linear(x, weight, bias, kernels::Activation::kNone, {});
        EXPECT_TRUE(y.is_contiguous() && at::equal(y, at::linear(x, weight, bias)))
            << x.sizes() << " by " << weight.sizes();
      }
    }
  }
}

TEST(GroupNorm, HalvesEqualTheWhole) {
  at::manual_seed(0);
  const kernels::GroupNormParameters parameters = {3, 1e-5, at::randn({12}), at::randn({12})};
  const at::Tensor x = at::randn({2, 5, 7, 12});
  for (const at::Tensor& shift : {at::Tensor(), at::randn({2, 12})}) {
    for (const bool autograd : {true, false}) {
      const c10::AutoGradMode mode(autograd);
      EXPECT_TRUE(IsClose(NormalizeInHalves(x, shift, parameters),
                          kernels::GroupNorm(x, shift, parameters, /*silu=*/true)));
    }
  }
}

TEST(GroupNorm, GpuInFp16AgreesWithTheCpu) {
  if (!at::hasCUDA()) GTEST_SKIP() << "there is no GPU";
  const c10::NoGradGuard no_autograd;
  const at::Tensor x = (at::randn({2, 33, 17, 64}) * 300 + 100).to(at::kHalf);
  const at::Tensor shift = (at::randn({2, 64}) * 100).to(at::kHalf);
  const at::Tensor scale = at::randn({64}).to(at::kHalf);
  const auto normalize = [&](const at::TensorOptions& options) {
    const at::Tensor weight = scale.to(options);
    return kernels::GroupNorm(x.to(options), shift.to(options), {8, 1e-5, weight, weight},
                              /*silu=*/true);
  };
  // Two roundings to fp16's 11 bits.
  EXPECT_TRUE(
      IsClose(normalize(at::dtype(at::kHalf).device(at::kCUDA)), normalize(at::kFloat), 2e-3));
}

TEST(GroupNorm, MomentsOfFp16DoNotOverflow) {
  const at::Tensor moments = kernels::GroupMoments(at::full({1, 2, 2, 4}, 1000, at::kHalf), {}, 1);
  EXPECT_TRUE(IsClose(moments.flatten(), at::tensor({1e3, 1e6})));
}

TEST(GroupNorm, NegativeVarianceCountsAsZero) {
  const at::Tensor y =
      kernels::GroupNormApply(at::ones({1, 1, 1, 1}), {}, at::zeros({1, 1}), -at::ones({1, 1}),
                              {1, 0.25, at::ones({1}), at::zeros({1})}, /*silu=*/false);
  EXPECT_EQ(y.item<float>(), 2);
}

// Bands upsample on their own, which is right only if an odd target is a plain crop.
TEST(UpsampleNearest, OddTargetDropsTheLastRow) {
  for (int64_t rows = 1; rows <= 512; ++rows) {
    const at::Tensor x = at::arange(rows, at::kFloat).view({1, rows, 1, 1});
    ASSERT_TRUE(at::equal(kernels::UpsampleNearest(x, 2 * rows - 1, 1),
                          x.repeat_interleave(2, 1).narrow(1, 0, 2 * rows - 1)))
        << rows;
  }
}

}  // namespace
}  // namespace tessera::testing
