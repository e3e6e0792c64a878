#include "common/topology/layout.h"

#include <gmock/gmock.h>

#include "common/topology/approximations.h"

namespace tessera {
namespace {

TEST(Layout, RefusalsGiveTheReasonAndALayoutThatWorks) {
  for (const auto& [layout, message] : std::vector<std::pair<Layout, std::string>>{
           {{.mesh = {.cfg = 2, .patch = 2, .tensor = 2}}, "use cfg=2,patch=4 or cfg=2,tensor=4"},
           {{.mesh = {.patch = 2, .sequence = 3}}, "use sequence=6 or patch=6"},
           {{.mesh = {.pipeline = 2}, .shard_weights = true}, "add cfg=2, patch=2 or sequence=2"},
           {{.mesh = {.patch = 2}, .split_scheme = SplitScheme::kColumn}, "add --patch-mode naive"},
           {{.partition = "after:mid_block"}, "makes 2 stages, not 1; use --parallel pipeline=2"},
           {{.partition = "flops"}, "must be parameters, uniform, profile or after:SEGMENT"}}) {
    EXPECT_THAT(layout.Validate().ToString(), ::testing::HasSubstr(message));
  }
}

TEST(Layout, PhaseChangesOnlyWhereRowsCannotShareAStep) {
  const auto phases = [](const Layout& layout) {
    std::string text;
    for (int step = 0; step < 4; ++step) text += std::to_string(layout.ExchangeModeAt(step));
    return text;
  };
  EXPECT_EQ(phases({.warmup_steps = 1}), "0000");
  EXPECT_EQ(phases({.mesh = {.patch = 2}, .patch_mode = PatchMode::kStaleGn, .warmup_steps = 1}),
            "1100");
  EXPECT_EQ(phases({.mesh = {.patch = 2}}), "0000");
  EXPECT_EQ(phases({{.patch = 2}, PatchMode::kNaive, SplitScheme::kAlternate}), "0101");
}

TEST(Layout, NamesTheApproximationsThatTakeEffect) {
  using Names = std::vector<std::string>;
  EXPECT_EQ(Approximations({.mesh = {.cfg = 2, .patch = 2}}, Quantize::kNone), Names());
  EXPECT_EQ(Approximations({{.tensor = 2}, PatchMode::kStaleGn}, Quantize::kNone), Names());
  EXPECT_EQ(Approximations({.mesh = {.cfg = 2}, .wire = Wire::kInt4}, Quantize::kNone), Names());
  EXPECT_EQ(Approximations({.mesh = {.pipeline = 2}, .wire = Wire::kInt4}, Quantize::kFp8),
            Names({"wire=int4", "quantize=fp8"}));
  EXPECT_EQ(Approximations({{.sequence = 2}, PatchMode::kNaive}, Quantize::kNone), Names());
  EXPECT_EQ(Approximations({.mesh = {.sequence = 2}, .wire = Wire::kInt8}, Quantize::kNone),
            Names({"wire=int8"}));
  EXPECT_EQ(Approximations({{.patch = 2}, PatchMode::kNaive}, Quantize::kNone),
            Names({"patch-mode=naive"}));
}

}  // namespace
}  // namespace tessera
