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

TEST(Layout, ElasticOnesAreExactAndHaveAllTheWeightsOnEachRank) {
  for (auto [layout, message] : std::vector<std::pair<Layout, std::string>>{
           {{.mesh = {.replica = 2, .cfg = 2, .patch = 2}}, "OK"},
           {{.mesh = {.sequence = 3}}, "OK"},
           {{.mesh = {.cfg = 2, .pipeline = 2}}, "all the weights; use cfg=2,bands=2"},
           {{.mesh = {.sequence = 2, .tensor = 2}}, "all the weights; use sequence=4"},
           {{.mesh = {.replica = 4}}, "only within a replica; use bands=4"},
           {{.mesh = {.cfg = 2}, .shard_weights = true}, "--shard-weights: a rank that"},
           // Its teams have bands, though its mesh has none.
           {{.mesh = {.cfg = 2}, .patch_mode = PatchMode::kStaleGn}, "use --patch-mode full_sync"},
           {{.mesh = {.cfg = 2}, .wire = Wire::kInt8}, "use --wire none"},
           {{.mesh = {.cfg = 2}, .micro_batches = 2}, "--micro-batches: a team has no pipeline"}}) {
    layout.elastic = true;
    EXPECT_THAT(layout.Validate().ToString(), ::testing::HasSubstr(message));
  }
  EXPECT_THAT(Layout{Mesh::Parse("bands=2").value()}.Validate().ToString(),
              ::testing::HasSubstr("use patch or sequence, or add --elastic"));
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
