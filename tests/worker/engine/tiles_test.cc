#include "worker/engine/tiles.h"

#include "tests/support/tensors.h"

namespace tessera::testing {
namespace {

TEST(Tiles, ChangeNothingForADecoderThatLooksAtOneLatentAtATime) {
  const auto enlarge = [](const at::Tensor& x) {
    return x.repeat_interleave(2, 1).repeat_interleave(2, 2);
  };
  at::manual_seed(0);
  for (const Extent extent : {Extent{1, 64}, {65, 3}, {112, 113}, {200, 97}}) {
    const at::Tensor latents = at::randn({1, extent.height, extent.width, 3});
    const at::Tensor tiled = engine::DecodeInTiles(latents, [&](const at::Tensor& tile) {
      EXPECT_LE(std::max(tile.size(1), tile.size(2)), engine::kTileSide);
      return enlarge(tile);
    });
    EXPECT_TRUE(IsClose(tiled, enlarge(latents))) << extent.width << "x" << extent.height;
  }
}

TEST(Tiles, LeaveNoSeamBetweenTwoThatDiffer) {
  int made = 0;
  const at::Tensor row =
      engine::DecodeInTiles(at::zeros({1, 1, 100, 1}), [&](const at::Tensor& tile) {
        return tile + made++;
      }).flatten();
  EXPECT_EQ(row[0].item<float>(), 0);
  EXPECT_EQ(row[99].item<float>(), 1);
  EXPECT_FLOAT_EQ(row.diff().abs().max().item<float>(), 1.0 / 16);
}

}  // namespace
}  // namespace tessera::testing
