// Every way to compute a linear layer, a convolution or attention.
#include "tests/worker/kernels/kernel_test.h"

namespace tessera::testing {
namespace {

using kernels::Activation;
using kernels::ChannelsFirst;
using kernels::ScaledTensor;

class FusedProduct : public KernelTest {
 protected:
  // Few small whole numbers, so that their sums are exact in every dtype and order.
  at::Tensor Whole(at::IntArrayRef shape) const { return at::randint(-1, 2, shape).to(options); }

  // With powers of two as scales.
  ScaledTensor InFp8(const at::Tensor& whole, at::IntArrayRef scales) const {
    return {whole.to(at::kFloat8_e4m3fn),
            at::randint(-3, 0, scales).exp2().to(options.dtype(at::kFloat))};
  }
  static at::Tensor Exact(const ScaledTensor& x) {
    return KernelTest::Exact(x.Widened(at::kDouble));
  }

  void ExpectInEveryWay(const std::function<at::Tensor()>& layer, const at::Tensor& exact,
                        int earlier_roundings) {
    ways.Rewind();
    do {
      at::Tensor y = layer();
      EXPECT_TRUE(IsRounded(y, exact, earlier_roundings)) << ways.current();
      y.fill_(NAN);
    } while (ways.Next());
  }

  void ExpectLinear(const ScaledTensor& x, const ScaledTensor& weight, const at::Tensor& bias,
                    Activation activation, const at::Tensor& residual, const at::Tensor& gate,
                    int earlier_roundings) {
    ExpectInEveryWay([&] { return fused.Linear(x, weight, bias, activation, residual, gate, {}); },
                     aten.Linear(Exact(x), Exact(weight), Exact(bias), activation, Exact(residual),
                                 Exact(gate), {}),
                     earlier_roundings);
  }

  // A library rounds the sum before the bias, and our kernel before the residual.
  void ExpectConv(const ScaledTensor& x, const ScaledTensor& weight, const at::Tensor& bias,
                  int64_t stride, at::IntArrayRef padding, const at::Tensor& residual) {
    ExpectInEveryWay(
        [&] { return fused.Conv2d(x, weight, bias, stride, padding, residual); },
        aten.Conv2d(Exact(x), Exact(weight), Exact(bias), stride, padding, Exact(residual)),
        residual.defined() ? 1 : 0);
  }
};

TEST_P(FusedProduct, AConvolutionAddsWhatIsGiven) {
  const at::Tensor x = Whole({2, 9, 7, 8});
  for (const int64_t out : {1, 3, 4, 8, 320}) {
    const at::Tensor weight = ChannelsFirst(Whole({out, 3, 3, 8}));
    const at::Tensor bias = Random({out});
    const at::Tensor residual = Random({2, 5, 3, out});
    ExpectConv(x, weight, bias, 2, {1, 0}, residual);
    ExpectConv(x, weight, bias, 2, {1, 0}, {});
    ExpectConv(x, weight, {}, 2, {1, 0}, residual);
  }
}

TEST_P(FusedProduct, ConvolutionsOfAnyWindow) {
  for (const int64_t side : {1, 3}) {
    const at::Tensor weight = ChannelsFirst(Whole({24, side, side, 72}));
    for (const auto& [height, width] : {std::pair(3, 1), {4, 6}, {23, 17}}) {
      for (const int64_t stride : {1, 2}) {
        const at::Tensor x = Whole({3, height, width, 72});
        ExpectConv(x, weight, Random({24}), stride, {side / 2, side / 2}, {});
        ExpectConv(x, weight, Random({24}), stride, {0, side / 2}, {});
      }
    }
  }
}

// Beside our own kernel they are not offered.
TEST_P(FusedProduct, AConvolutionInCudnnsEngines) {
  const kernels::FusedOps engines({kernels::Form::kLibraryConv}, ways);
  const at::Tensor x = Whole({2, 9, 7, 16});
  const at::Tensor weight = ChannelsFirst(Whole({24, 3, 3, 16}));
  const at::Tensor bias = Whole({24});
  for (const at::Tensor& residual : {at::Tensor(), Whole({2, 5, 3, 24})}) {
    ExpectInEveryWay(
        [&] {
          return engines.Conv2d(x, weight, bias, 2, {1, 0}, residual);
        },
        aten.Conv2d(Exact(x), Exact(weight), Exact(bias), 2, {1, 0}, Exact(residual)), 0);
  }
  ways.Rewind();
  engines.Conv2d(x, weight, bias, 2, {1, 0}, {});
  EXPECT_EQ(ways.current(), GetParam() == at::kFloat ? "" : "cudnn-bare-0");
}

// A ControlNet's residual is a slice of channels.
TEST_P(FusedProduct, AConvolutionOfStridedMisalignedAndLargeOperands) {
  const at::Tensor x = Whole({2, 9, 7, 8});
  const at::Tensor weight = ChannelsFirst(Whole({16, 3, 3, 8}));
  const at::Tensor bias = Random({16});
  const at::Tensor residual = Random({2, 5, 3, 16});
  for (const at::Tensor& odd : {Misaligned(residual), Sliced(residual, 4), residual.slice(0, 1)})
    ExpectConv(x, weight, bias, 2, {1, 0}, odd);
  ExpectConv(Sliced(x, 8), weight, Misaligned(bias), 2, {1, 0}, residual);
  ExpectConv(x, weight, Random({16}, 5e3), 2, {1, 0}, Random({2, 5, 3, 16}, 5e3));
}

TEST_P(FusedProduct, AnUpsamplingConvolution) {
  const at::Tensor weight = ChannelsFirst(Whole({24, 3, 3, 16}));
  const at::Tensor bias = Random({24});
  for (const auto& [height, width] : {std::pair(1, 1), {1, 6}, {13, 11}}) {
    const at::Tensor x = Whole({2, height, width, 16});
    const at::Tensor doubled = aten.UpsampleNearest(Exact(x), 2 * x.size(1), 2 * x.size(2));
    ExpectInEveryWay([&] { return fused.UpsampledConv2d(x, fused.FoldUpsampling(weight), bias); },
                     aten.Conv2d(doubled, Exact(weight), Exact(bias), 1, {1, 1}, {}), 0);
  }
}

TEST_P(FusedProduct, ALinearLayerAddsWhatIsGivenAndLeavesTheResidualAlone) {
  const at::Tensor weight = Random({48, 64}, 0.1);
  const at::Tensor residual = Random({2, 7, 3, 48});
  const at::Tensor before = residual.clone();
  for (const at::Tensor& bias : {at::Tensor(), Random({48})}) {
    for (const at::Tensor& addend : {at::Tensor(), residual})
      ExpectLinear(Random({2, 7, 3, 64}), weight, bias, Activation::kNone, addend, {}, 1);
  }
  EXPECT_TRUE(at::equal(residual, before));
}

TEST_P(FusedProduct, EachSampleHasItsOwnGate) {
  const at::Tensor gate = Sliced(Random({3, 40}, 0.3), 8);
  for (const at::Tensor& residual : {at::Tensor(), Random({3, 101, 40})}) {
    ExpectLinear(Random({3, 101, 64}), Random({40, 64}, 0.1), Random({40}), Activation::kNone,
                 residual, gate, 2);
  }
}

// The product is rounded and so is the activation, which in GEGLU has two such factors.
TEST_P(FusedProduct, ActivatesBeforeTheResidual) {
  const at::Tensor x = Random({11, 32});
  const at::Tensor weight = Random({48, 32}, 0.2);
  ExpectLinear(x, weight, Random({48}), Activation::kSilu, Random({11, 48}), {}, 2);
  ExpectLinear(x, weight, Random({48}), Activation::kGeglu, Random({11, 24}), {}, 3);
  ExpectLinear(x, weight, Random({48}), Activation::kGeglu, {}, {}, 2);
  for (const at::Tensor& bias : {at::Tensor(), Random({48})}) {
    ExpectLinear(x, weight, bias, Activation::kSwiglu, {}, {}, 2);
    ExpectLinear(x, weight, bias, Activation::kTanhGelu, {}, {}, 1);
    ExpectLinear(x, weight, bias, Activation::kTanhGelu, Random({11, 48}), Random({11, 48}), 2);
  }
}

// With 128 channels, every token is aligned as cuBLASLt needs.
TEST_P(FusedProduct, WritesIntoARunOfTokensAndNowhereElse) {
  for (const int64_t batch : {1, 3}) {
    const at::Tensor x = InRun(Whole({batch, 5, 1, 128}));
    const auto expect = [&](const ScaledTensor& input, const ScaledTensor& weight,
                            const at::Tensor& bias, Activation activation,
                            const at::Tensor& residual, const at::Tensor& gate) {
      ExpectInEveryWay(
          [&] {
            const at::Tensor out = InRun(x * NAN);
            EXPECT_TRUE(
                fused.Linear(input, weight, bias, activation, residual, gate, out).is_same(out));
            EXPECT_TRUE(AreNeighboursUntouched(out));
            return out.contiguous();
          },
          aten.Linear(Exact(input), Exact(weight), Exact(bias), activation, Exact(residual),
                      Exact(gate), {}),
          2);
    };
    const at::Tensor weight = Whole({128, 128});
    const at::Tensor residual = InRun(Random(x.sizes()));
    expect(x, weight, {}, Activation::kNone, {}, {});
    expect(x, weight, Random({128}), Activation::kNone, residual, {});
    expect(x, weight, {}, Activation::kNone, residual, Sliced(Random({batch, 128}), 8));
    expect(x, Whole({256, 128}), {}, Activation::kSwiglu, {}, {});
    if (GetParam() == at::kFloat) continue;
    expect(InFp8(x.contiguous(), {batch, 5, 1, 1}), InFp8(weight, {128, 1}), Random({128}),
           Activation::kNone, {}, {});
  }
}

// Short ones are gathered, and long ones multiplied sample by sample.
TEST_P(FusedProduct, ReadsRunsOfTokens) {
  for (const int64_t tokens : {3, 256}) {
    ExpectLinear(InRun(Random({2, tokens, 1, 128})), Random({128, 128}, 0.1), {}, Activation::kNone,
                 InRun(Random({2, tokens, 1, 128})), Random({2, 128}, 0.3), 2);
  }
}

TEST_P(FusedProduct, AWeightThatALibraryCannotIndexGoesInParts) {
  const kernels::AtenOps of_little(/*most_elements=*/512);
  const at::Tensor x = Whole({2, 32});
  const at::Tensor bias = Whole({80});
  const auto expect = [&](const ScaledTensor& input, const ScaledTensor& weight) {
    EXPECT_TRUE(IsRounded(
        of_little.Linear(input, weight, bias, Activation::kSwiglu, {}, {}, {}),
        aten.Linear(Exact(input), Exact(weight), Exact(bias), Activation::kSwiglu, {}, {}, {}), 2));
  };
  expect(x, Whole({80, 32}));
  if (GetParam() != at::kFloat) expect(InFp8(x, {2, 1}), InFp8(Whole({80, 32}), {80, 1}));
}

TEST_P(FusedProduct, OfNoTokensOrNoChannels) {
  const at::Tensor bias = Random({16});
  const at::Tensor out = InRun(Random({2, 0, 1, 16}));
  EXPECT_TRUE(
      fused.Linear(Random({2, 0, 1, 8}), Random({16, 8}), bias, Activation::kNone, {}, {}, out)
          .is_same(out));
  EXPECT_EQ(fused.Linear(Random({2, 3, 1, 8}), Random({0, 8}), {}, Activation::kSwiglu, {}, {}, {})
                .sizes(),
            at::IntArrayRef({2, 3, 1, 0}));
  ExpectLinear(Random({2, 3, 1, 0}), Random({16, 0}), bias, Activation::kNone,
               Random({2, 3, 1, 16}), Random({2, 16}), 0);
  const at::Tensor no_heads = Random({2, 3, 1, 0});
  EXPECT_EQ(fused.Attention(no_heads, no_heads, 16, /*causal=*/false, {}).sizes(),
            no_heads.sizes());
}

// A way may round the product, and the activation, before it is quantised.
TEST_P(FusedProduct, AHiddenLayerComesInFp8) {
  const at::Tensor x = Whole({2, 9, 64});
  const at::Tensor weight = Whole({96, 64}) / 4;
  for (const Activation kind : {Activation::kNone, Activation::kTanhGelu, Activation::kSwiglu}) {
    const at::Tensor exact = aten.Linear(Exact(x), Exact(weight), {}, kind, {}, {}, {});
    ways.Rewind();
    do {
      EXPECT_TRUE(IsRoundedToFp8(fused.QuantisedLinear(x, weight, {}, kind), exact, 1))
          << ways.current();
    } while (ways.Next());
  }
}

TEST_P(FusedProduct, ALinearLayerOfOddStridedAndMisalignedOperands) {
  const at::Tensor x = Random({2, 5, 16});
  const at::Tensor weight = Random({24, 16}, 0.2);
  const at::Tensor bias = Random({24});
  const at::Tensor residual = Random({2, 5, 24});
  const auto expect = [&](const at::Tensor& input, const at::Tensor& by, const at::Tensor& addend) {
    ExpectLinear(input, by, bias, Activation::kNone, addend, {}, 1);
  };
  expect(Sliced(x, 8), weight, Sliced(residual, 8));
  expect(Misaligned(x), weight, Misaligned(residual));
  expect(x, Sliced(weight, 8), residual);
  expect(x, weight, residual.slice(0, 1));
  expect(Random({1, 16}), weight, {});
  expect(Random({2, 5, 13}), Random({24, 13}, 0.2), residual);
}

TEST_P(FusedProduct, InFp8) {
  if (GetParam() == at::kFloat) GTEST_SKIP() << "a GPU's fp8 products have results of 16 bits";
  const ScaledTensor x = InFp8(Whole({2, 77, 144}), {2, 77, 1});
  const ScaledTensor weight = InFp8(Whole({96, 144}), {96, 1});
  ExpectLinear(x, weight, Random({96}), Activation::kNone, Random({2, 77, 96}), {}, 1);
  ExpectLinear(x, weight, Random({96}), Activation::kGeglu, {}, {}, 2);
  ExpectLinear(x, weight, Random({96}), Activation::kSwiglu, {}, {}, 2);
  ExpectConv(InFp8(Whole({2, 9, 7, 48}), {1}),
             InFp8(ChannelsFirst(Whole({40, 3, 3, 48})), {40, 1, 1, 1}), Random({40}), 1, {1, 1},
             Random({2, 9, 7, 40}));
}

// The weights are rounded before they multiply the values.
TEST_P(FusedProduct, AttentionOfAnyLengthsAndInSlicesOfOneProduct) {
  if (GetParam() == at::kFloat) GTEST_SKIP() << "attention has no fused form in fp32";
  const kernels::WithoutCudnnAttention builds_no_plan;
  for (const auto& [queries, keys] : {std::pair(1, 1), {70, 77}, {64, 128}, {300, 641}}) {
    const at::Tensor query = Sliced(Random({2, queries, 1, 192}, 2), 8);
    const at::Tensor key_value = Sliced(Random({2, keys + 1, 384}), 16).slice(1, 1);
    for (const at::Tensor& bias : {at::Tensor(), Random({2, keys}, 3)}) {
      ExpectInEveryWay(
          [&] { return fused.Attention(query, key_value, 64, false, bias).contiguous(); },
          aten.Attention(Exact(query), Exact(key_value), 64, false, Exact(bias)), 1);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, FusedProduct, KernelTest::Dtypes(), KernelTest::NameOf);

}  // namespace
}  // namespace tessera::testing
