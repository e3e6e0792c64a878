#include "worker/comm/codec.h"

#include "tests/support/tensors.h"

namespace tessera::testing {
namespace {

at::Tensor RoundTrip(Wire wire, const at::Tensor& x) {
  const comm::Codec codec(wire);
  const at::Tensor encoded = codec.Encode(x);
  EXPECT_EQ(encoded.sizes(), codec.Buffer(x.sizes(), x.options()).sizes());
  return codec.Decode(encoded, x.sizes(), x.scalar_type());
}

TEST(Codec, ErrorIsAtMostHalfALevelOfTheGroupsOwnRange) {
  at::manual_seed(0);
  for (const Wire wire : {Wire::kInt8, Wire::kInt4, Wire::kInt2}) {
    for (const int64_t values : {1, 7, 256, 257, 1001}) {
      // Far from zero, so that padding with zeros would show; and each group has its own spread.
      const at::Tensor spread = at::arange(values).floor_divide(256) * 10 + 1;
      const at::Tensor x = 100 + at::rand({3, values}) * spread;
      const int levels = (1 << static_cast<int>(wire)) - 1;
      const at::Tensor error = (RoundTrip(wire, x) - x).abs();
      EXPECT_TRUE(error.le(spread / levels / 2 + 2e-5).all().item<bool>())
          << levels << " " << values;
    }
  }
}

TEST(Codec, RandomRoundingIsRightOnAverage) {
  constexpr int64_t kDraws = 4096;
  at::manual_seed(0);
  const at::Tensor x = at::rand({1, 300});
  const at::Tensor copies = x.expand({kDraws, -1});
  for (const Wire wire : {Wire::kInt8, Wire::kInt4, Wire::kInt2}) {
    const comm::Codec codec(wire);
    const at::Tensor encoded =
        codec.EncodeUnbiased(copies, at::globalContext().defaultGenerator(at::kCPU));
    const at::Tensor errors = (codec.Decode(encoded, copies.sizes(), at::kFloat) - x) *
                              ((1 << static_cast<int>(wire)) - 1);
    EXPECT_LE(errors.abs().max().item<double>(), 1.001);
    // In levels. One draw deviates by at most 1/2, so this is five deviations of their mean.
    EXPECT_LT(errors.mean(0).abs().max().item<double>(), 5 * 0.5 / 64);
  }
}

TEST(Codec, PacksTheBits) {
  const at::Tensor x = at::zeros({2, 4, 128}, at::kHalf);
  EXPECT_EQ(comm::Codec(Wire::kInt4).Encode(x).nbytes(), 2 * (512 / 2 + 2 * 8));
  EXPECT_EQ(comm::Codec(Wire::kInt2).Encode(x).nbytes(), 2 * (512 / 4 + 2 * 8));
}

TEST(Codec, ConstantsSurviveAndRowsDoNotAffectEachOther) {
  const at::Tensor x = at::stack({at::full({100}, 3.25), at::randn({100}) * 1e4}).to(at::kHalf);
  EXPECT_TRUE(at::equal(RoundTrip(Wire::kInt2, x)[0], x[0]));
  EXPECT_EQ(RoundTrip(Wire::kInt4, at::empty({2, 0, 5})).sizes(), at::IntArrayRef({2, 0, 5}));
}

}  // namespace
}  // namespace tessera::testing
