#include <cmath>

#include "tests/worker/kernels/kernel_test.h"

namespace tessera::testing {
namespace {

class FusedLevels : public KernelTest {
 protected:
  // The bytes are the CPU's: on a GPU, ATen divides by a number through its reciprocal.
  void ExpectAgreement(const at::Tensor& x) const {
    for (const int bits : {2, 4, 8}) {
      SCOPED_TRACE(c10::str(x.sizes(), " at ", bits, " bits"));
      const at::Tensor expected = aten.EncodeLevels(x.cpu(), {bits});
      EXPECT_TRUE(at::equal(fused.EncodeLevels(x, {bits}).cpu(), expected));
      const at::Tensor decoded = aten.DecodeLevels(expected, bits, x.size(1), at::kDouble);
      const at::Tensor encoded = expected.to(x.device());
      // What arrives is a slice of one flat buffer.
      for (const at::Tensor& arrived : {encoded, Misaligned(encoded)}) {
        EXPECT_TRUE(IsRounded(fused.DecodeLevels(arrived, bits, x.size(1), GetParam()), decoded));
      }
    }
  }
};

// Far from zero, so that filling a group with zeros would show.
TEST_P(FusedLevels, AnyLength) {
  for (const int64_t values : {1, 7, 8, 12, 256, 257, 264, 1001, 2560}) {
    ExpectAgreement(Random({3, values}, 1, 10));
  }
}

TEST_P(FusedLevels, StridedAndMisalignedOperands) {
  const at::Tensor x = Random({2, 512});
  ExpectAgreement(Misaligned(x));
  ExpectAgreement(Sliced(x, 8));
}

TEST_P(FusedLevels, LargeEqualAndHalfwayValues) {
  ExpectAgreement(Random({2, 512}, 3e4).clamp(-6e4, 6e4));
  ExpectAgreement(at::full({2, 300}, 5, options));
  ExpectAgreement((at::arange(7, options) / 2).unsqueeze(0));  // At two bits the scale is 1.
}

// A deviation's last bit depends on the order of its sum, so the bytes may differ.
TEST_P(FusedLevels, ClipsToDeviations) {
  const at::Tensor x = Random({3, 1000}, 1, 2);
  const at::Tensor encoded = fused.EncodeLevels(x, {2, 1.5}).cpu();
  const auto ranges = [](const at::Tensor& bytes) {
    return bytes.narrow(1, 0, 32).contiguous().view(at::kFloat);
  };
  ASSERT_TRUE(IsRounded(ranges(encoded), ranges(aten.EncodeLevels(x.cpu(), {2, 1.5}))));

  const auto of_each_value = [&](int64_t first) {
    return ranges(encoded).narrow(1, first, 4).repeat_interleave(256, 1).narrow(1, 0, 1000);
  };
  const at::Tensor least = of_each_value(0);
  const at::Tensor scale = of_each_value(4);
  const at::Tensor levels = ((x.cpu().to(at::kFloat) - least) / scale).round().clamp(0, 3);
  EXPECT_TRUE(IsRounded(aten.DecodeLevels(encoded, 2, 1000, at::kFloat), least + levels * scale));
}

TEST_P(FusedLevels, ANanSpoilsItsOwnGroupOnly) {
  const at::Tensor x = Random({1, 768});
  x[0][300].fill_(NAN);
  const at::Tensor decoded = fused.DecodeLevels(fused.EncodeLevels(x, {4}), 4, 768, GetParam());
  EXPECT_TRUE(at::equal(decoded[0].isnan().cpu(), at::arange(768).floor_divide(256) == 1));
}

TEST_P(FusedLevels, RefusesAnEncodingOfAnotherLength) {
  const at::Tensor encoded = fused.EncodeLevels(Random({2, 64}), {4});
  EXPECT_THROW(fused.DecodeLevels(encoded, 8, 64, GetParam()), c10::Error);
}

INSTANTIATE_TEST_SUITE_P(, FusedLevels, KernelTest::Dtypes(), KernelTest::NameOf);

}  // namespace
}  // namespace tessera::testing
