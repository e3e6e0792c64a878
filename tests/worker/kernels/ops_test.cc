#include "worker/kernels/ops.h"

#include <utility>

#include <c10/core/GradMode.h>

#include "tests/support/tensors.h"
#include "worker/kernels/choice.h"

namespace tessera::testing {
namespace {

at::Tensor NormalizeInBands(const at::Tensor& x, const at::Tensor& shift,
                            const kernels::GroupNormParameters& parameters) {
  const std::vector<at::Tensor> bands = x.split_with_sizes({1, x.size(1) - 1}, 1);
  const at::Tensor table = at::empty({2, x.size(0), 2, parameters.groups});
  for (const int band : {0, 1}) {
    const double share = static_cast<double>(bands[band].size(1)) / static_cast<double>(x.size(1));
    kernels::GroupMoments(bands[band], shift, {table, band, share});
  }
  return kernels::GroupNorm(x, parameters, {shift, /*silu=*/true}, {table}).values;
}

// Whole numbers, so that any difference is a misplaced row and no rounding.
TEST(Strips, GiveWhatTheWholeWould) {
  at::manual_seed(0);
  const auto whole = [](at::IntArrayRef shape) { return at::randint(-2, 3, shape, at::kFloat); };
  const at::Tensor x = whole({2, 13, 5, 4});
  const at::Tensor filter = kernels::ChannelsFirst(whole({6, 3, 3, 4}));
  const at::Tensor bias = whole({6});
  const auto layers = [&](const kernels::AtenOps& ops) {
    return std::vector{ops.Conv2d(x, filter, bias, 1, {1, 1}, x.slice(3, 3)),
                       ops.Conv2d(x, filter, bias, 2, {1, 1}, {}),
                       ops.Conv2d(x, filter, bias, 2, {0, 0}, {}),
                       ops.UpsampledConv2d(x, ops.FoldUpsampling(filter), bias),
                       ops.UpsampleNearest(x, 26, 10),
                       ops.UpsampleNearest(x, 25, 9),
                       ops.Linear(x, filter.select(3, 0).select(2, 0), bias,
                                  kernels::Activation::kNone, {}, {}, {})};
  };
  const std::vector<at::Tensor> expected = layers(kernels::AtenOps());
  for (const int64_t most_elements : {1, 250, 500}) {
    const std::vector<at::Tensor> got = layers(kernels::AtenOps(most_elements));
    for (size_t i = 0; i < got.size(); ++i)
      EXPECT_TRUE(got[i].is_contiguous() && at::equal(got[i], expected[i]))
          << most_elements << " " << i;
  }
}

TEST(OpsInUse, ServeTheirOwnDeviceWithoutAutograd) {
  const kernels::AtenOps* plain = &kernels::OpsFor(at::kCPU);
  const c10::NoGradGuard as_in_a_worker;
  {
    const kernels::OpsInUse in_use(at::kCUDA, std::make_unique<kernels::AtenOps>());
    EXPECT_NE(&kernels::OpsFor(at::kCUDA), plain);
    EXPECT_EQ(&kernels::OpsFor(at::kCPU), plain);
    const c10::AutoGradMode autograd(true);
    EXPECT_EQ(&kernels::OpsFor(at::kCUDA), plain);
  }
  EXPECT_EQ(&kernels::OpsFor(at::kCUDA), plain);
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

TEST(GroupNorm, TheMomentsOfBandsAddUpToTheWhole) {
  at::manual_seed(0);
  const kernels::GroupNormParameters parameters = {3, 1e-5, at::randn({12}), at::randn({12})};
  const at::Tensor x = at::randn({2, 5, 7, 12});
  for (const at::Tensor& shift : {at::Tensor(), at::randn({2, 12})}) {
    for (const bool autograd : {true, false}) {
      const c10::AutoGradMode mode(autograd);
      EXPECT_TRUE(IsClose(NormalizeInBands(x, shift, parameters),
                          kernels::GroupNorm(x, parameters, {shift, /*silu=*/true}).values));
    }
  }
}

TEST(GroupNorm, LosesNoPrecisionOverAMillionPixels) {
  const c10::NoGradGuard no_autograd;
  at::manual_seed(0);
  const at::Tensor values = at::randn({1, 1040, 1072, 4}) + at::arange(4);
  // Half of the last place in bf16.
  for (const auto& [dtype, tolerance] : {std::pair(at::kFloat, 2e-6), {at::kBFloat16, 4e-3}}) {
    const at::Tensor x = values.to(dtype);
    const at::Tensor expected = kernels::ChannelsLast(
        at::group_norm(kernels::ChannelsFirst(x).to(at::kDouble).contiguous(), 2));
    const kernels::GroupNormParameters parameters = {2, 1e-5, x.new_ones({4}), x.new_zeros({4})};
    EXPECT_TRUE(IsClose(kernels::GroupNorm(x, parameters, {}).values, expected, tolerance));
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
    return kernels::GroupNorm(x.to(options), {8, 1e-5, weight, weight},
                              {shift.to(options), /*silu=*/true})
        .values;
  };
  // Two roundings to fp16's 11 bits.
  EXPECT_TRUE(
      IsClose(normalize(at::dtype(at::kHalf).device(at::kCUDA)), normalize(at::kFloat), 2e-3));
}

TEST(GroupNorm, MomentsOfFp16DoNotOverflow) {
  const at::Tensor moments = at::empty({1, 1, 2, 1});
  kernels::GroupMoments(at::full({1, 2, 2, 4}, 1000, at::kHalf), {}, {moments});
  EXPECT_TRUE(IsClose(moments.flatten(), at::tensor({1e3, 1e6})));
}

TEST(GroupNorm, NegativeVarianceCountsAsZero) {
  const at::Tensor y =
      kernels::GroupNorm(at::ones({1, 1, 1, 1}), {1, 0.25, at::ones({1}), at::zeros({1})}, {},
                         {at::tensor({0.0F, -1.0F}).view({1, 1, 2, 1})})
          .values;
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
