#include <cmath>

#include "tests/worker/kernels/kernel_test.h"

namespace tessera::testing {
namespace {

class FusedQuantiseRows : public KernelTest {
 protected:
  // Both forms make the same operations in fp32, so they agree to the bit.
  void ExpectSame(const at::Tensor& x) const {
    const auto [values, scales] = fused.QuantiseRows(x);
    const kernels::ScaledTensor expected = aten.QuantiseRows(x.cpu());
    EXPECT_TRUE(at::equal(scales.cpu(), expected.scales)) << x.sizes();
    EXPECT_TRUE(at::equal(Exact(values), Exact(expected.values))) << x.sizes();
  }
};

// Around what a warp and a block hold in registers, in packs and in single elements.
TEST_P(FusedQuantiseRows, AnyShape) {
  for (const int64_t channels :
       {1, 16, 31, 159, 161, 640, 644, 1280, 1288, 5120, 5128, 12288, 12296}) {
    ExpectSame(Random({11, channels}));
  }
}

TEST_P(FusedQuantiseRows, StridedAndMisalignedOperands) {
  const at::Tensor x = Random({9, 32});
  for (const at::Tensor& odd : {Misaligned(x), Sliced(x, 8), x.t(), InRun(x.view({3, 3, 32}))})
    ExpectSame(odd);
}

TEST_P(FusedQuantiseRows, LargeAndSmallValues) {
  ExpectSame(Random({9, 640}, 3e4).clamp(-6e4, 6e4));
  ExpectSame(Random({9, 640}, 1e-6));
  ExpectSame(at::zeros({2, 64}, options));
  const at::Tensor with_outlier = Random({9, 2048});
  with_outlier.select(1, 2047).fill_(-5e4);
  ExpectSame(with_outlier);
}

TEST_P(FusedQuantiseRows, WhatIsNotFiniteSpoilsOnlyItsOwnRow) {
  const at::Tensor x = Random({3, 64});
  x[0][5].fill_(NAN);
  x[1][9].fill_(INFINITY);
  const auto [values, scales] = fused.QuantiseRows(x);
  const at::Tensor is_sound = (Exact(values) * Exact(scales)).sum(1).isfinite();
  EXPECT_TRUE(at::equal(is_sound, at::tensor({0, 0, 1}).to(at::kBool)));
}

// A product of one input is exact, which leaves the pass after it.
TEST_P(FusedQuantiseRows, ActivatesOnTheWay) {
  using kernels::Activation;
  const kernels::FusedOps passes({kernels::Form::kQuantise, kernels::Form::kEpilogue}, ways);
  const at::Tensor x = at::tensor({1.0, -2.0, 0.5, 4.0}).view({2, 2, 1}).to(options);
  for (const Activation kind : {Activation::kTanhGelu, Activation::kGeglu, Activation::kSwiglu}) {
    for (const int64_t channels : {16, 5120, 10240, 12304}) {
      const at::Tensor weight = Random({IsGated(kind) ? 2 * channels : channels, 1});
      const at::Tensor exact = aten.Activate(at::linear(Exact(x), Exact(weight)), kind);
      const kernels::ScaledTensor y = passes.QuantisedLinear(x, weight, {}, kind);
      EXPECT_TRUE(IsRoundedToFp8(y, exact)) << channels;
      EXPECT_TRUE(IsRounded(y.scales, exact.abs().amax(-1, /*keepdim=*/true) / 448));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, FusedQuantiseRows, KernelTest::Dtypes(), KernelTest::NameOf);

}  // namespace
}  // namespace tessera::testing
