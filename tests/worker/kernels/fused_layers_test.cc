#include <vector>

#include "tests/worker/kernels/kernel_test.h"

namespace tessera::testing {
namespace {

using kernels::Activation;

class FusedGeglu : public KernelTest {
 protected:
  ::testing::AssertionResult Agrees(const at::Tensor& x) const {
    return IsRounded(fused.Activate(x, Activation::kGeglu),
                     aten.Activate(Exact(x), Activation::kGeglu));
  }
};

TEST_P(FusedGeglu, AnyShape) {
  for (const int64_t half : {1, 7, 8, 12, 2560}) EXPECT_TRUE(Agrees(Random({2, 3, 5, 2 * half})));
  EXPECT_EQ(fused.Activate(Random({0, 16}), Activation::kGeglu).sizes(), at::IntArrayRef({0, 8}));
}

TEST_P(FusedGeglu, StridedAndMisalignedOperands) {
  const at::Tensor x = Random({9, 32});
  for (const at::Tensor& odd : {Misaligned(x), Sliced(x, 8)}) EXPECT_TRUE(Agrees(odd));
}

TEST_P(FusedGeglu, LargeValues) { EXPECT_TRUE(Agrees(Random({50, 64}, 100).clamp(-250, 250))); }

class FusedLayerNorm : public KernelTest {
 protected:
  ::testing::AssertionResult Agrees(const at::Tensor& x, const at::Tensor& weight,
                                    const at::Tensor& bias) const {
    return IsRounded(fused.LayerNorm(x, weight, bias, 1e-5),
                     aten.LayerNorm(Exact(x), Exact(weight), Exact(bias), 1e-5));
  }
  ::testing::AssertionResult Agrees(const at::Tensor& x) const {
    return Agrees(x, Random(x.size(-1)), Random(x.size(-1)));
  }
};

// Around what a warp holds in registers, in packs and in single elements.
TEST_P(FusedLayerNorm, AnyShape) {
  for (const int64_t channels : {1, 8, 31, 159, 161, 640, 644, 768, 1280, 1288, 4099}) {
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
  EXPECT_THROW(fused.LayerNorm(Random({2, 16}), Random({8}), Random({8}), 1e-5), c10::Error);
}

class FusedConv : public KernelTest {
 protected:
  // Few small whole numbers, so that the convolution itself is exact in every dtype.
  at::Tensor Whole(at::IntArrayRef shape) const { return at::randint(-1, 2, shape).to(options); }

  // The result is [2, 5, 3, out].
  ::testing::AssertionResult Agrees(int64_t out, const at::Tensor& bias,
                                    const at::Tensor& residual) const {
    const at::Tensor x = Whole({2, 9, 7, 8});
    const at::Tensor weight = Whole({out, 3, 3, 8}).permute({0, 3, 1, 2});
    return IsRounded(fused.Conv2d(x, weight, bias, 2, {1, 0}, residual),
                     aten.Conv2d(Exact(x), Exact(weight), Exact(bias), 2, {1, 0}, Exact(residual)));
  }
};

TEST_P(FusedConv, AddsWhatIsGiven) {
  for (const int64_t out : {1, 3, 4, 8, 320}) {
    const at::Tensor bias = Random({out});
    const at::Tensor residual = Random({2, 5, 3, out});
    EXPECT_TRUE(Agrees(out, bias, residual));
    EXPECT_TRUE(Agrees(out, bias, {}));
    EXPECT_TRUE(Agrees(out, {}, residual));
  }
}

// A ControlNet's residual is a slice of channels.
TEST_P(FusedConv, StridedAndMisalignedOperands) {
  const at::Tensor bias = Random({16});
  const at::Tensor residual = Random({2, 5, 3, 16});
  for (const at::Tensor& odd : {Misaligned(residual), Sliced(residual, 4), residual.slice(0, 1)}) {
    EXPECT_TRUE(Agrees(16, bias, odd));
  }
  EXPECT_TRUE(Agrees(16, Misaligned(bias), residual));
}

TEST_P(FusedConv, LargeValues) {
  EXPECT_TRUE(Agrees(16, Random({16}, 5e3), Random({2, 5, 3, 16}, 5e3)));
}

class FusedLinear : public KernelTest {
 protected:
  ::testing::AssertionResult Agrees(const at::Tensor& x, const at::Tensor& weight,
                                    const at::Tensor& bias, Activation activation,
                                    const at::Tensor& residual, int earlier_roundings) const {
    return IsRounded(fused.Linear(x, weight, bias, activation, residual),
                     aten.Linear(Exact(x), Exact(weight), Exact(bias), activation, Exact(residual)),
                     earlier_roundings);
  }
};

// Twice, since the first product of a shape chooses the algorithm.
TEST_P(FusedLinear, AddsBiasAndResidualAndLeavesTheResidualAlone) {
  const at::Tensor weight = Random({48, 64}, 0.1);
  const at::Tensor residual = Random({2, 7, 3, 48});
  const at::Tensor before = residual.clone();
  for (int run = 0; run < 2; ++run) {
    for (const at::Tensor& bias : {at::Tensor(), Random({48})}) {
      for (const at::Tensor& addend : {at::Tensor(), residual}) {
        // cuBLASLt does not say whether it rounds the product before the epilogue.
        EXPECT_TRUE(Agrees(Random({2, 7, 3, 64}), weight, bias, Activation::kNone, addend, 1));
      }
    }
  }
  EXPECT_TRUE(at::equal(residual, before));
}

// The product is rounded and so is the activation, which in GEGLU has two such factors.
TEST_P(FusedLinear, ActivatesBeforeTheResidual) {
  const at::Tensor x = Random({11, 32});
  const at::Tensor weight = Random({48, 32}, 0.2);
  EXPECT_TRUE(Agrees(x, weight, Random({48}), Activation::kSilu, Random({11, 48}), 2));
  EXPECT_TRUE(Agrees(x, weight, Random({48}), Activation::kGeglu, Random({11, 24}), 3));
}

// Some of these go to ATen, which rounds before it adds the residual.
TEST_P(FusedLinear, OddStridedAndMisalignedOperands) {
  const at::Tensor x = Random({2, 5, 16});
  const at::Tensor weight = Random({24, 16}, 0.2);
  const at::Tensor bias = Random({24});
  const at::Tensor residual = Random({2, 5, 24});
  const auto agrees = [&](const at::Tensor& input, const at::Tensor& by, const at::Tensor& addend) {
    return Agrees(input, by, bias, Activation::kNone, addend, 1);
  };
  EXPECT_TRUE(agrees(Sliced(x, 8), weight, Sliced(residual, 8)));
  EXPECT_TRUE(agrees(Misaligned(x), weight, Misaligned(residual)));
  EXPECT_TRUE(agrees(x, Sliced(weight, 8), residual));
  EXPECT_TRUE(agrees(x, weight, residual.slice(0, 1)));
  EXPECT_TRUE(agrees(Random({1, 16}), weight, {}));
  EXPECT_TRUE(agrees(Random({2, 5, 13}), Random({24, 13}, 0.2), residual));
}

INSTANTIATE_TEST_SUITE_P(, FusedGeglu, KernelTest::Dtypes(), KernelTest::NameOf);
INSTANTIATE_TEST_SUITE_P(, FusedLayerNorm, KernelTest::Dtypes(), KernelTest::NameOf);
INSTANTIATE_TEST_SUITE_P(, FusedConv, KernelTest::Dtypes(), KernelTest::NameOf);
INSTANTIATE_TEST_SUITE_P(, FusedLinear, KernelTest::Dtypes(), KernelTest::NameOf);

}  // namespace
}  // namespace tessera::testing
