#include <cmath>
#include <vector>

#include "tests/worker/kernels/kernel_test.h"

namespace tessera::testing {
namespace {

using kernels::BandMoments;
using kernels::GroupNormParameters;
using kernels::MomentAge;

class FusedGroupNorm : public KernelTest {
 protected:
  GroupNormParameters RandomParameters(int64_t groups, int64_t channels) const {
    return {groups, 1e-5, Random({channels}), Random({channels})};
  }

  static at::Tensor Norm(const kernels::AtenOps& ops, const at::Tensor& x, const at::Tensor& shift,
                         const GroupNormParameters& parameters, bool silu,
                         const BandMoments& bands = {}) {
    return ops.GroupNorm(x, parameters, {shift, silu}, bands).values;
  }

  using KernelTest::Exact;
  static GroupNormParameters Exact(const GroupNormParameters& parameters) {
    return {parameters.groups, parameters.epsilon, Exact(parameters.weight),
            Exact(parameters.bias)};
  }

  // The whole, and each half as a band's norm calls it.
  void ExpectAgreement(const at::Tensor& x, const at::Tensor& shift,
                       const GroupNormParameters& parameters, bool silu) const {
    SCOPED_TRACE(c10::str(x.sizes(), " in ", parameters.groups, " groups"));
    const at::Tensor expected = Norm(aten, Exact(x), Exact(shift), Exact(parameters), silu);
    EXPECT_TRUE(IsRounded(Norm(fused, x, shift, parameters, silu), expected));

    const BandMoments alone = {x.new_empty({1, x.size(0), 2, parameters.groups}, at::kFloat)};
    fused.GroupMoments(x, shift, alone);
    // In units of the values' size, since a mean errs by a share of that and not of itself.
    const at::Tensor reference = at::empty(alone.table.sizes(), at::kDouble);
    aten.GroupMoments(Exact(x), Exact(shift), {reference});
    const at::Tensor square = reference.select(2, 1).max();
    const at::Tensor unit = at::stack({square.sqrt(), square}).view({2, 1});
    EXPECT_TRUE(IsRounded((alone.table.cpu() / unit).to(at::kFloat), reference / unit));
    EXPECT_TRUE(IsRounded(Norm(fused, x, shift, parameters, silu, alone), expected));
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
  EXPECT_TRUE(at::equal(Norm(fused, x, {}, parameters, true), Norm(aten, x, {}, parameters, true)));
}

TEST_P(FusedGroupNorm, MoreChunksThanLanes) { ExpectAgreement({1, 67, 65, 64}, 2); }

// So many tiles that a block has all the pixels, and takes them in several rounds.
TEST_P(FusedGroupNorm, LongChunks) {
  const at::Tensor x = Random({1, 10, 13, 32896});
  const GroupNormParameters parameters = RandomParameters(257, x.size(3));
  EXPECT_TRUE(IsRounded(
      Norm(fused, x, {}, parameters, /*silu=*/false),
      Norm(aten, Exact(x), {}, {257, 1e-5, Exact(parameters.weight), Exact(parameters.bias)},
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
  const auto [groups, epsilon, weight, bias, fp8_scale] = RandomParameters(4, 32);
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

TEST_P(FusedGroupNorm, ABandReadsTheTableAndRenewsItsOwnEntry) {
  // Several chunks, and groups whose variance comes out below zero.
  const at::Tensor x = Random({2, 23, 19, 32});
  const GroupNormParameters parameters = {4, 0.25, Random({32}), Random({32})};
  for (const MomentAge age : {MomentAge::kFresh, MomentAge::kStale, MomentAge::kCorrected}) {
    const at::Tensor table = Random({3, 2, 5, 4}, 0.3).to(at::kFloat).narrow(2, 1, 2);
    table.select(2, 1).copy_(at::tensor({-2.0F, 1.0F, 2.0F, 3.0F}));
    table[1].zero_();
    table[1].select(1, 0).fill_(0.125);
    const at::Tensor exact_table = Exact(table);
    EXPECT_TRUE(
        IsRounded(Norm(fused, x, {}, parameters, false, {table, 1, 0.25, age}),
                  Norm(aten, Exact(x), {}, Exact(parameters), false, {exact_table, 1, 0.25, age})));
    EXPECT_TRUE(IsRounded(table.contiguous(), exact_table));
  }
}

TEST_P(FusedGroupNorm, JoinsASkipWhereverTheGroupsFall) {
  for (const auto& [left, right] : {std::pair(640, 320), {8, 88}, {5, 27}}) {
    const at::Tensor x = Random({2, 7, 9, left});
    const at::Tensor skip = Sliced(Random({2, 7, 9, right}, 2, 1), 8);
    const GroupNormParameters parameters = RandomParameters(32, left + right);
    const auto [joined, normal] = fused.GroupNormOfJoined(x, skip, parameters, {.silu = true});
    EXPECT_TRUE(at::equal(joined, at::cat({x, skip}, -1)));
    EXPECT_TRUE(IsRounded(normal.values, Norm(aten, Exact(joined), {}, Exact(parameters), true)));
  }
}

TEST_P(FusedGroupNorm, ToFp8WithRoomForAnOutlier) {
  const at::Tensor x = Random({2, 32, 32, 48});
  x[1][3][4][5].fill_(1e4);  // 111 standard deviations of its group.
  GroupNormParameters parameters = RandomParameters(4, 48);
  parameters.fp8_scale = kernels::GroupNormFp8Scale(parameters);
  EXPECT_TRUE(IsRoundedToFp8(
      fused.GroupNorm(x, parameters, {.silu = true, .precision = kernels::Precision::kFp8}, {}),
      Norm(aten, Exact(x), {}, Exact(parameters), true)));
}

TEST_P(FusedGroupNorm, AnOverflowSpoilsItsOwnGroupOnly) {
  const at::Tensor x = Random({2, 3, 3, 32});
  x[1][2][0][9].fill_(INFINITY);
  const at::Tensor spoilt = at::zeros({2, 3, 3, 32}, at::kBool);
  spoilt[1].narrow(-1, 8, 8).fill_(true);
  const at::Tensor y = Norm(fused, x, {}, RandomParameters(4, 32), /*silu=*/true);
  EXPECT_TRUE(at::equal(y.isnan().cpu(), spoilt));
}

TEST_P(FusedGroupNorm, ASampleDoesNotDependOnItsBatch) {
  const at::Tensor x = Random({3, 19, 17, 64});
  const at::Tensor shift = Random({3, 64});
  const GroupNormParameters parameters = RandomParameters(4, 64);
  EXPECT_TRUE(at::equal(Norm(fused, x, shift, parameters, true).slice(0, 2),
                        Norm(fused, x.slice(0, 2), shift.slice(0, 2), parameters, true)));
}

TEST_P(FusedGroupNorm, RefusesOperandsOfAnotherWidth) {
  const at::Tensor x = Random({2, 3, 3, 32});
  EXPECT_THROW(Norm(fused, x, Random({2, 16}), RandomParameters(4, 32), false), c10::Error);
  EXPECT_THROW(Norm(fused, x, {}, RandomParameters(4, 16), false), c10::Error);
  EXPECT_THROW(fused.GroupMoments(x, {}, {x.new_empty({1, 2, 2, 5}, at::kFloat)}), c10::Error);
}

INSTANTIATE_TEST_SUITE_P(, FusedGroupNorm, KernelTest::Dtypes(), KernelTest::NameOf);

}  // namespace
}  // namespace tessera::testing
