#include <cmath>
#include <vector>

#include "tests/worker/kernels/kernel_test.h"

namespace tessera::testing {
namespace {

using kernels::GroupNormParameters;

class FusedGroupNorm : public KernelTest {
 protected:
  GroupNormParameters RandomParameters(int64_t groups, int64_t channels) const {
    return {groups, 1e-5, Random({channels}), Random({channels})};
  }

  // The whole, and each half as a band's norm calls it.
  void ExpectAgreement(const at::Tensor& x, const at::Tensor& shift,
                       const GroupNormParameters& parameters, bool silu) const {
    SCOPED_TRACE(c10::str(x.sizes(), " in ", parameters.groups, " groups"));
    const GroupNormParameters exact = {parameters.groups, parameters.epsilon,
                                       Exact(parameters.weight), Exact(parameters.bias)};
    const at::Tensor expected = aten.GroupNorm(Exact(x), Exact(shift), exact, silu);
    EXPECT_TRUE(IsRounded(fused.GroupNorm(x, shift, parameters, silu), expected));

    const at::Tensor moments = fused.GroupMoments(x, shift, parameters.groups);
    EXPECT_EQ(moments.scalar_type(), at::kFloat);
    // In units of the values' size, since a mean errs by a share of that and not of itself.
    const at::Tensor reference = aten.GroupMoments(Exact(x), Exact(shift), parameters.groups);
    const at::Tensor square = reference.select(1, 1).max();
    const at::Tensor unit = at::stack({square.sqrt(), square}).view({2, 1});
    EXPECT_TRUE(IsRounded((moments.cpu() / unit).to(at::kFloat), reference / unit));

    EXPECT_TRUE(IsRounded(fused.GroupNormApply(x, shift, moments.select(1, 0),
                                               kernels::VarianceOf(moments), parameters, silu),
                          expected));
  }

  // With everything folded in. Samples and channels differ, so that a mix-up of them shows.
  void ExpectAgreement(at::IntArrayRef shape, int64_t groups) const {
    const at::Tensor x = Random(shape) + Random({shape[0], 1, 1, shape[3]}, 0.5);
    ExpectAgreement(x, Random({shape[0], shape[3]}, 0.5), RandomParameters(groups, shape[3]),
                    /*silu=*/true);
  }
};

TEST_P(FusedGroupNorm, WidthsOfSdxlAndItsVae) {
  for (const int64_t channels : {128, 256, 320, 512, 640, 960, 1280, 1920, 2560}) {
    ExpectAgreement({channels < 512 ? 2 : 1, 11, 10, channels}, 32);
  }
}

// Tensor parallelism leaves a rank any number of groups, so the last tile may be short.
TEST_P(FusedGroupNorm, SharesOfTheGroups) {
  for (const int64_t groups : {1, 3, 11, 12}) ExpectAgreement({2, 9, 5, groups * 10}, groups);
  ExpectAgreement({2, 9, 5, 88}, 22);
}

TEST_P(FusedGroupNorm, OddShapes) {
  ExpectAgreement({3, 5, 7, 21}, 3);
  ExpectAgreement({1, 1, 1, 64}, 2);
  ExpectAgreement({2, 33, 1, 1}, 1);
  ExpectAgreement({1, 6, 7, 72}, 72);
  ExpectAgreement({1, 3, 3, 381}, 3);
  ExpectAgreement({1, 3, 3, 2032}, 16);  // Groups of 127 make the widest tile there is.
}

TEST_P(FusedGroupNorm, LeavesGroupsWiderThanATileToAten) {
  const at::Tensor x = Random({1, 3, 3, 258});
  const GroupNormParameters parameters = RandomParameters(2, 258);
  EXPECT_TRUE(
      at::equal(fused.GroupNorm(x, {}, parameters, true), aten.GroupNorm(x, {}, parameters, true)));
}

TEST_P(FusedGroupNorm, MoreChunksThanLanes) { ExpectAgreement({1, 67, 65, 64}, 2); }

// So many tiles that a block has all the pixels, and takes them in several rounds.
TEST_P(FusedGroupNorm, LongChunks) {
  const at::Tensor x = Random({1, 10, 13, 32896});
  const GroupNormParameters parameters = RandomParameters(257, x.size(3));
  EXPECT_TRUE(IsRounded(
      fused.GroupNorm(x, {}, parameters, /*silu=*/false),
      aten.GroupNorm(Exact(x), {}, {257, 1e-5, Exact(parameters.weight), Exact(parameters.bias)},
                     /*silu=*/false)));
}

TEST_P(FusedGroupNorm, WithAndWithoutEachOption) {
  for (const at::Tensor& shift : {at::Tensor(), Random({2, 32}), Random({1, 32})}) {
    for (const bool silu : {false, true}) {
      ExpectAgreement(Random({2, 4, 5, 32}), shift, RandomParameters(4, 32), silu);
    }
  }
}

TEST_P(FusedGroupNorm, StridedAndMisalignedOperands) {
  const at::Tensor x = Random({2, 6, 5, 32});
  const at::Tensor shift = Random({2, 32});
  const auto [groups, epsilon, weight, bias] = RandomParameters(4, 32);
  const GroupNormParameters plain = {groups, epsilon, weight, bias};
  for (const at::Tensor& odd : {Misaligned(x), Sliced(x, 8), x.narrow(1, 1, 3)}) {
    ExpectAgreement(odd, shift, plain, /*silu=*/true);
  }
  for (const at::Tensor& odd :
       {Misaligned(shift), Sliced(shift, 8), Sliced(shift, 3), shift.t().contiguous().t()}) {
    ExpectAgreement(x, odd, plain, /*silu=*/true);
  }
  ExpectAgreement(x, shift, {groups, epsilon, Misaligned(weight), bias}, /*silu=*/true);
  ExpectAgreement(x, shift, {groups, epsilon, weight, Misaligned(bias)}, /*silu=*/true);
}

// Neither the squares nor x + shift fit fp16, and SiLU's exponential overflows fp32.
TEST_P(FusedGroupNorm, LargeValues) {
  const at::Tensor x = Random({2, 9, 9, 32}, 3e4).clamp(-6e4, 6e4);
  ExpectAgreement(x, Random({2, 32}, 1e4), {4, 1e-5, Random({32}, 100), Random({32})},
                  /*silu=*/true);
}

TEST_P(FusedGroupNorm, TakesTheGivenStatisticsAndANegativeVarianceAsZero) {
  const at::Tensor x = Random({2, 3, 5, 32});
  const at::Tensor mean = Random({2, 4}).to(at::kFloat);
  const at::Tensor variance = at::linspace(-1, 1, 8, mean.options()).view({2, 4});
  const at::Tensor weight = Random({32});
  const at::Tensor bias = Random({32});
  EXPECT_TRUE(IsRounded(
      fused.GroupNormApply(x, {}, mean, Sliced(variance, 1), {4, 0.25, weight, bias}, false),
      aten.GroupNormApply(Exact(x), {}, Exact(mean), Exact(variance),
                          {4, 0.25, Exact(weight), Exact(bias)}, false)));
}

TEST_P(FusedGroupNorm, AnOverflowSpoilsItsOwnGroupOnly) {
  const at::Tensor x = Random({2, 3, 3, 32});
  x[1][2][0][9].fill_(INFINITY);
  const at::Tensor spoilt = at::zeros({2, 3, 3, 32}, at::kBool);
  spoilt[1].narrow(-1, 8, 8).fill_(true);
  const at::Tensor y = fused.GroupNorm(x, {}, RandomParameters(4, 32), /*silu=*/true);
  EXPECT_TRUE(at::equal(y.isnan().cpu(), spoilt));
}

TEST_P(FusedGroupNorm, ASampleDoesNotDependOnItsCompany) {
  const at::Tensor x = Random({3, 19, 17, 64});
  const at::Tensor shift = Random({3, 64});
  const GroupNormParameters parameters = RandomParameters(4, 64);
  EXPECT_TRUE(at::equal(fused.GroupNorm(x, shift, parameters, true).slice(0, 2),
                        fused.GroupNorm(x.slice(0, 2), shift.slice(0, 2), parameters, true)));
}

TEST_P(FusedGroupNorm, RefusesOperandsOfAnotherWidth) {
  const at::Tensor x = Random({2, 3, 3, 32});
  EXPECT_THROW(fused.GroupNorm(x, Random({2, 16}), RandomParameters(4, 32), false), c10::Error);
  EXPECT_THROW(fused.GroupNorm(x, {}, RandomParameters(4, 16), false), c10::Error);
  EXPECT_THROW(fused.GroupMoments(x, {}, 5), c10::Error);
}

INSTANTIATE_TEST_SUITE_P(, FusedGroupNorm, KernelTest::Dtypes(), KernelTest::NameOf);

}  // namespace
}  // namespace tessera::testing
