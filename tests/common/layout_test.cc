#include "common/layout.h"

#include <gmock/gmock.h>

namespace tessera {
namespace {

TEST(Layout, RefusalsGiveTheReasonAndALayoutThatWorks) {
  for (const auto& [layout, message] : std::vector<std::pair<Layout, std::string>>{
           {{.mesh = {.cfg = 2, .patch = 2, .tensor = 2}}, "use cfg=2,patch=4 or cfg=2,tensor=4"},
           {{.mesh = {.pipeline = 2}, .shard_weights = true}, "add cfg=2 or patch=2"},
           {{.mesh = {.patch = 2}, .split_scheme = SplitScheme::kColumn}, "add --patch-mode naive"},
           {{.partition = "after:mid_block"}, "makes 2 stages, not 1; use --parallel pipeline=2"},
           {{.partition = "flops"}, "must be parameters, uniform, profile or after:SEGMENT"}}) {
    EXPECT_THAT(layout.Validate().ToString(), ::testing::HasSubstr(message));
  }
}

TEST(Layout, PhaseChangesOnlyWhereRowsCannotShareAStep) {
  const auto phases = [](const Layout& layout) {
    std::string text;
    for (int step = 0; step < 4; ++step) text += std::to_string(layout.PhaseOf(step));
    return text;
  };
  EXPECT_EQ(phases({.warmup_steps = 1}), "0000");
  EXPECT_EQ(phases({.mesh = {.patch = 2}, .warmup_steps = 1}), "1100");
  EXPECT_EQ(phases({{.patch = 2}, PatchMode::kFullSync}), "0000");
  EXPECT_EQ(phases({{.patch = 2}, PatchMode::kNaive, SplitScheme::kAlternate}), "0101");
}

}  // namespace
}  // namespace tessera
