#include <array>
#include <cmath>
#include <vector>

#include "tests/worker/kernels/kernel_test.h"
#include "worker/kernels/form_checks.h"

namespace tessera::testing {
namespace {

using kernels::Activation;
using kernels::Precision;

class FusedEpilogue : public KernelTest {
 protected:
  static constexpr std::array kKinds = {Activation::kGeglu, Activation::kSwiglu,
                                        Activation::kTanhGelu};

  // Overwrites x.
  ::testing::AssertionResult Agrees(const at::Tensor& x, Activation kind) const {
    const at::Tensor exact = aten.Activate(Exact(x), kind);
    return IsRounded(fused.Activate(x, kind), exact);
  }
};

TEST_P(FusedEpilogue, ActivatesAnyShape) {
  for (const Activation kind : kKinds) {
    for (const int64_t half : {1, 7, 8, 12, 2560})
      EXPECT_TRUE(Agrees(Random({2, 3, 5, 2 * half}), kind));
    EXPECT_EQ(fused.Activate(Random({0, 16}), kind).size(1), IsGated(kind) ? 8 : 16);
  }
}

TEST_P(FusedEpilogue, StridedAndMisalignedOperands) {
  const at::Tensor x = Random({9, 32});
  for (const Activation kind : kKinds) {
    for (const at::Tensor& odd : {Misaligned(x), Sliced(x, 8)}) EXPECT_TRUE(Agrees(odd, kind));
  }
}

TEST_P(FusedEpilogue, LargeValues) {
  for (const Activation kind : kKinds)
    EXPECT_TRUE(Agrees(Random({50, 64}, 100).clamp(-250, 250), kind));
}

TEST_P(FusedEpilogue, SwigluGatesWithItsFirstHalf) {
  const at::Tensor x = at::tensor({1.0, 2.0}).to(options);
  EXPECT_TRUE(
      IsRounded(fused.Activate(x, Activation::kSwiglu), at::tensor({2 / (1 + std::exp(-1.0))})));
}

TEST_P(FusedEpilogue, GatesAndAddsIntoARunOfTokens) {
  for (const int64_t channels : {5, 48}) {
    for (const Activation kind : {Activation::kNone, Activation::kSwiglu}) {
      const at::Tensor x = Random({3, 7, 1, IsGated(kind) ? 2 * channels : channels});
      const at::Tensor run = InRun(Random({3, 7, 1, channels}));
      for (const at::Tensor& residual : {at::Tensor(), run}) {
        for (const at::Tensor& gate : {at::Tensor(), Sliced(Random({3, channels}), 8)}) {
          const at::Tensor out = InRun(run * NAN);
          EXPECT_TRUE(fused.ApplyEpilogue(x.clone(), kind, residual, gate, out).is_same(out));
          EXPECT_TRUE(
              IsRounded(out.contiguous(),
                        aten.ApplyEpilogue(Exact(x), kind, Exact(residual), Exact(gate), {})));
          EXPECT_TRUE(AreNeighboursUntouched(out));
        }
      }
    }
  }
}

class FusedLayerNorm : public KernelTest {
 protected:
  ::testing::AssertionResult Agrees(const at::Tensor& x, const at::Tensor& weight,
                                    const at::Tensor& bias) const {
    return IsRounded(
        fused.LayerNorm(x, weight, bias, 1e-5, Precision::kSame).values,
        aten.LayerNorm(Exact(x), Exact(weight), Exact(bias), 1e-5, Precision::kSame).values);
  }
  ::testing::AssertionResult Agrees(const at::Tensor& x) const {
    return Agrees(x, Random(x.size(-1)), Random(x.size(-1)));
  }
};

// Around what a warp and a block hold in registers, in packs and in single elements.
TEST_P(FusedLayerNorm, AnyShape) {
  for (const int64_t channels :
       {1, 8, 31, 159, 161, 640, 644, 768, 1280, 1288, 3072, 4096, 4099, 4104}) {
    EXPECT_TRUE(Agrees(Random({3, 1, 7, channels}, 2, 1)));
  }
}

TEST_P(FusedLayerNorm, StridedAndMisalignedOperands) {
  const at::Tensor x = Random({2, 5, 64});
  const at::Tensor weight = Random({64});
  for (const at::Tensor& odd : {Misaligned(x), Sliced(x, 8), x.select(1, 4)}) {
    EXPECT_TRUE(Agrees(odd));
  }
  for (const at::Tensor& odd : {Misaligned(weight), Random({64, 2}).select(1, 0)}) {
    EXPECT_TRUE(Agrees(x, odd, weight));
    EXPECT_TRUE(Agrees(x, weight, odd));
  }
}

TEST_P(FusedLayerNorm, LargeAndSmallValues) {
  EXPECT_TRUE(Agrees(Random({9, 640}, 1e4, 1e4).clamp(-6e4, 6e4)));
  EXPECT_TRUE(Agrees(Random({9, 640}, 1e-3)));  // Epsilon outweighs the variance.
}

// Whole numbers whose mean is exact. The mean square less the squared mean would lose the variance.
TEST_P(FusedLayerNorm, AMeanFarFromZero) { EXPECT_TRUE(Agrees(Random({9, 512}, 1, 200).round())); }

TEST_P(FusedLayerNorm, RefusesOperandsOfAnotherWidth) {
  EXPECT_THROW(fused.LayerNorm(Random({2, 16}), Random({8}), Random({8}), 1e-5, Precision::kSame),
               c10::Error);
}

TEST_P(FusedLayerNorm, ToFp8WithAScaleForEachRow) {
  for (const int64_t channels : {31, 640, 2056, 4104}) {
    const at::Tensor x = Random({2, 3, channels});
    const at::Tensor weight = Random({channels});
    const at::Tensor exact = at::layer_norm(Exact(x), {channels}, Exact(weight), Exact(weight));
    const kernels::ScaledTensor y = fused.LayerNorm(x, weight, weight, 1e-5, Precision::kFp8);
    EXPECT_TRUE(IsRoundedToFp8(y, exact));
    EXPECT_TRUE(IsRounded(y.scales, exact.abs().amax(-1, /*keepdim=*/true) / 448));
  }
}

TEST_P(FusedLayerNorm, ModulatesEachSampleInItsOwnWay) {
  for (const int64_t channels : {12, 2048}) {
    for (const bool centred : {false, true}) {
      const at::Tensor x = Random({3, 5, 1, channels}, 2, 1);
      const std::vector<at::Tensor> by = Random({3, 2, channels}).unbind(1);
      const at::Tensor exact =
          aten.ModulatedNorm(Exact(x), {1e-6, centred, {}, Exact(by[0]), Exact(by[1])},
                             Precision::kSame)
              .values;
      const kernels::Modulation modulation = {1e-6, centred, {}, by[0], by[1]};
      EXPECT_TRUE(IsRounded(fused.ModulatedNorm(x, modulation, Precision::kSame).values, exact));
      EXPECT_TRUE(IsRoundedToFp8(fused.ModulatedNorm(x, modulation, Precision::kFp8), exact));
    }
  }
}

TEST_P(FusedLayerNorm, TakesAnyOfWeightScaleAndShiftAndARunOfTokens) {
  for (const int64_t channels : {12, 48, 3840}) {
    const at::Tensor x = InRun(Random({2, 3, 1, channels}, 2, 1));
    const at::Tensor normal = kernels::RmsNorm(Exact(x), 1e-5);
    for (int given = 0; given < 8; ++given) {
      kernels::Modulation modulation = {.epsilon = 1e-5};
      at::Tensor exact = normal;
      if ((given & 1) != 0) {
        modulation.weight = Random({channels});
        exact = exact * Exact(modulation.weight);
      }
      if ((given & 2) != 0) {
        modulation.scale = Sliced(Random({2, channels}), 8);
        exact = exact * (1 + Exact(modulation.scale).view({2, 1, 1, channels}));
      }
      if ((given & 4) != 0) {
        modulation.shift = Random({2, channels});
        exact = exact + Exact(modulation.shift).view({2, 1, 1, channels});
      }
      EXPECT_TRUE(IsRounded(fused.ModulatedNorm(x, modulation, Precision::kSame).values, exact));
      EXPECT_TRUE(IsRoundedToFp8(fused.ModulatedNorm(x, modulation, Precision::kFp8), exact));
      EXPECT_TRUE(IsRounded(aten.ModulatedNorm(x, modulation, Precision::kSame).values.contiguous(),
                            exact, 4));
    }
  }
}

TEST_P(FusedLayerNorm, AddsAGatedNormToAResidual) {
  for (const int64_t channels : {12, 48, 3840, 4104}) {
    const at::Tensor x = Random({2, 3, 1, channels}, 30);
    const at::Tensor residual = Random(x.sizes());
    const at::Tensor weight = Random({channels});
    for (const at::Tensor& gate : {at::Tensor(), Sliced(Random({2, channels}, 3), 8)}) {
      const at::Tensor exact =
          aten.AddNormalised(Exact(residual), Exact(x), Exact(weight), 1e-5, Exact(gate));
      EXPECT_TRUE(IsRounded(fused.AddNormalised(InRun(residual), x, weight, 1e-5, gate), exact));
      EXPECT_TRUE(IsRounded(fused.AddNormalised(Misaligned(residual), InRun(x), weight, 1e-5, gate),
                            exact));
    }
  }
}

TEST_P(FusedLayerNorm, OfNoTokens) {
  const at::Tensor x = Random({2, 0, 1, 48});
  const at::Tensor by = Random({2, 48});
  EXPECT_EQ(fused.AddNormalised(x, x, by[0], 1e-5, by).sizes(), x.sizes());
  for (const bool centred : {false, true}) {
    const auto [values, scales] =
        fused.ModulatedNorm(x, {1e-5, centred, by[0], by, by}, Precision::kFp8);
    EXPECT_EQ(values.sizes(), x.sizes());
    EXPECT_EQ(scales.sizes(), at::IntArrayRef({2, 0, 1, 1}));
  }
}

class FusedQkNorm : public KernelTest {
 protected:
  at::Tensor Turns(at::IntArrayRef shape) const {
    const at::Tensor angles = Random(shape, 2).to(at::kFloat);
    return at::complex(angles.cos(), angles.sin());
  }

  // In a run of a buffer of Q, K and V.
  void ExpectHeads(int64_t heads, int64_t head_size, const at::Tensor& rope,
                   int earlier_roundings = 0) const {
    const at::Tensor qkv = InRun(Random({2, 3, 1, 3 * heads * head_size}, 3));
    const at::Tensor query_weight = Random({head_size});
    const at::Tensor key_weight = Random({head_size});
    const at::Tensor exact = Exact(qkv);
    const auto qk = [&](const at::Tensor& all) { return all.narrow(-1, 0, 2 * heads * head_size); };
    aten.NormaliseHeads(qk(exact), Exact(query_weight), Exact(key_weight), 1e-6,
                        rope.defined() ? rope.cpu() : rope);
    fused.NormaliseHeads(qk(qkv), query_weight, key_weight, 1e-6, rope);
    EXPECT_TRUE(IsRounded(qkv.contiguous(), exact, earlier_roundings))
        << heads << " of " << head_size;
    EXPECT_TRUE(AreNeighboursUntouched(qkv));
  }
};

TEST_P(FusedQkNorm, NormalisesEachHeadInPlaceAndLeavesTheValues) {
  for (const auto& [heads, size] : {std::pair(1, 8), {3, 16}, {5, 64}, {24, 128}, {15, 128}}) {
    ExpectHeads(heads, size, {});
    ExpectHeads(heads, size, Turns({1, 3, 1, size / 2}));
    ExpectHeads(heads, size, InRun(Turns({2, 3, 1, size / 2})));
  }
}

// The reference takes them, which rounds after the norm and after the weight.
TEST_P(FusedQkNorm, HeadsThatLanesCannotShare) {
  for (const int64_t size : {2, 24, 512}) ExpectHeads(2, size, Turns({2, 3, 1, size / 2}), 2);
}

TEST_P(FusedQkNorm, NoHeadsOrNoTokens) {
  const at::Tensor weight = Random({16});
  EXPECT_NO_THROW(
      fused.NormaliseHeads(Random({2, 3, 1, 0}), weight, weight, 1e-6, Turns({2, 3, 1, 8})));
  EXPECT_NO_THROW(
      fused.NormaliseHeads(Random({2, 0, 1, 96}), weight, weight, 1e-6, Turns({2, 0, 1, 8})));
}

TEST_P(FusedQkNorm, TurnsQueriesAndKeysInPlaceAndLeavesTheValues) {
  for (const int64_t channels : {8, 2048, 2064}) {
    const at::Tensor angles = Random({2, 3, 1, channels / 2}).to(at::kFloat);
    for (const at::Tensor& rope : {at::Tensor(), at::complex(angles.cos(), angles.sin())}) {
      const at::Tensor qkv = Random({2, 3, 1, 3 * channels}, 3);
      const at::Tensor weight = Random({2, channels});
      const at::Tensor exact = Exact(qkv).clone();
      aten.NormaliseQk(exact.narrow(-1, 0, 2 * channels), Exact(weight), 1e-5,
                       rope.defined() ? rope.cpu() : rope);
      fused.NormaliseQk(qkv.narrow(-1, 0, 2 * channels), weight, 1e-5, rope);
      EXPECT_TRUE(IsRounded(qkv, exact));
    }
  }
}

using FusedSampler = KernelTest;

TEST_P(FusedSampler, WithAndWithoutGuidanceAndAnExtraTerm) {
  const at::Tensor latents = Random({1, 9, 11, 4}).to(at::kFloat);
  const at::Tensor prompted = Random({1, 99, 1, 4});
  const kernels::StepWeights weights = {0.5, -0.25, 2, 1.5, -3};
  for (const at::Tensor& extra : {at::Tensor(), latents.flip(1)}) {
    for (const at::Tensor& unprompted : {at::Tensor(), Random({1, 99, 1, 4})}) {
      const auto [next, estimate] =
          fused.SamplerStep({latents, extra, prompted, unprompted, 7}, weights);
      const kernels::SamplerResult exact = aten.SamplerStep(
          {Exact(latents), Exact(extra), Exact(prompted), Exact(unprompted), 7}, weights);
      EXPECT_TRUE(IsRounded(next, exact.latents));
      EXPECT_TRUE(IsRounded(estimate, exact.estimate));
    }
  }
}

using FusedCopies = KernelTest;

// More than one launch takes, among them one that is empty and one that is transposed.
TEST_P(FusedCopies, OfAnyStridesAndOfZeros) {
  for (const int64_t channels : {5, 16, 4096}) {
    const at::Tensor from = Sliced(Random({2, 9, 9, channels}), 8);
    const auto copy = [&](const kernels::AtenOps& ops) {
      at::Tensor to = at::ones({2, 46, 9, channels}, options);
      std::vector<kernels::Copy> copies = {{to.narrow(1, 0, 9), from},
                                           {to.narrow(1, 9, 9), from.transpose(1, 2)},
                                           {to.narrow(1, 18, 0), {}},
                                           {to.narrow(1, 19, 2), {}}};
      for (int row = 0; row < 23; ++row)
        copies.push_back({to.narrow(1, 22 + row, 1), from.narrow(1, 8 - row % 9, 1)});
      ops.CopyAll(copies);
      return to;
    };
    EXPECT_TRUE(at::equal(copy(fused), copy(aten)));
  }
}

using FormChecks = KernelTest;

TEST_P(FormChecks, EveryFormPassesItsOwn) {
  for (const auto& [form, name] : kernels::kFormNames) {
    const bool is_wide = GetParam() == at::kFloat;
    const auto comparisons = kernels::CompareWithReference(form, {options, /*fp8=*/!is_wide});
    const bool may_lack = name.starts_with("hopper") || (is_wide && name == "cudnn_conv");
    EXPECT_TRUE(!comparisons.empty() || may_lack) << name;
    for (const kernels::Comparison& each : comparisons)
      EXPECT_TRUE(each.agrees()) << each.layer << " is off by " << each.error;
  }
}

INSTANTIATE_TEST_SUITE_P(, FusedEpilogue, KernelTest::Dtypes(), KernelTest::NameOf);
INSTANTIATE_TEST_SUITE_P(, FusedLayerNorm, KernelTest::Dtypes(), KernelTest::NameOf);
INSTANTIATE_TEST_SUITE_P(, FusedQkNorm, KernelTest::Dtypes(), KernelTest::NameOf);
INSTANTIATE_TEST_SUITE_P(, FusedSampler, KernelTest::Dtypes(), KernelTest::NameOf);
INSTANTIATE_TEST_SUITE_P(, FusedCopies, KernelTest::Dtypes(), KernelTest::NameOf);
INSTANTIATE_TEST_SUITE_P(, FormChecks, KernelTest::Dtypes(), KernelTest::NameOf);

}  // namespace
}  // namespace tessera::testing
