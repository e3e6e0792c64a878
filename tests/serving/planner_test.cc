#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "tests/support/test_server.h"

namespace tessera::testing {
namespace {

using ::testing::HasSubstr;

nlohmann::json PlannedLayouts(const std::string& flags) {
  const TestProcess plan("tessera", absl::StrSplit("plan --json " + flags, ' '));
  EXPECT_EQ(plan.AwaitExit(), kExitedCleanly) << plan.output();
  return nlohmann::json::parse(plan.output())["layouts"];
}

TEST(Planner, PredictsTheBytesThatAServerReports) {
  for (const std::string flags : {"--dtype fp16 --parallel pipeline=2,patch=2 --wire int4 "
                                  "--patch-mode stale_gn",
                                  "--dtype fp8 --parallel pipeline=2,tensor=2",
                                  "--dtype fp32 --quantize fp8 --parallel tensor=2",
                                  "--dtype fp32 --parallel cfg=2,tensor=2 --shard-weights"}) {
    const nlohmann::json predicted = PlannedLayouts(flags + " --size 104x136")[0];
    const TestServer server(flags);
    // Less the decoded bands, whose destination changes with each image.
    const auto sent = [&] {
      return server.Metric("tessera_comm_bytes_total") -
             server.Metric("tessera_comm_bytes_total{collective=\"gather\"");
    };
    const auto bytes_of = [&](int steps) {
      const double before = sent();
      server.Generate(Request(absl::StrCat("width: 104 height: 136 steps: ", steps)));
      return sent() - before;
    };
    EXPECT_EQ(bytes_of(2) - bytes_of(1), predicted["warmup_step_bytes"]) << flags;
    EXPECT_EQ(bytes_of(7) - bytes_of(6), predicted["step_bytes"]) << flags;
    for (int rank = 0; rank < server.client().GetClusterInfo()->workers_size(); ++rank) {
      EXPECT_EQ(server.Metric(absl::StrCat("tessera_worker_weight_bytes{rank=\"", rank)),
                predicted["weight_bytes"][rank])
          << flags;
    }
  }
}

TEST(Planner, ChoosesForMemoryFirstAndChangesNoImageUnasked) {
  // Computing is worth splitting, and patch=4 would send three times the bytes.
  const nlohmann::json roomy = PlannedLayouts("--gpus 4 --tflops 0.1 --link 1 --elastic=false");
  EXPECT_EQ(roomy[0]["flags"], "--parallel cfg=2,patch=2 --patch-mode full_sync");
  EXPECT_THAT(PlannedLayouts("--gpus 4 --tflops 0.1 --patch-mode stale_gn")[0]["flags"].dump(),
              HasSubstr("stale_gn"));

  // At this size the weights are nearly all, and 7 MB holds only a part of them.
  const nlohmann::json tight = PlannedLayouts("--gpus 2 --size 8x8 --memory 0.007");
  EXPECT_TRUE(tight.front()["fits"]);
  EXPECT_LT(tight.front()["weight_bytes"][0], 7e6);
  EXPECT_FALSE(tight.back()["fits"]);
}

TEST(Planner, PrintsEveryFlagThatItPlannedWith) {
  const std::string flags =
      "--parallel pipeline=2 --partition uniform --micro-batches 3 --wire int8";
  EXPECT_EQ(PlannedLayouts(flags)[0]["flags"], flags);
}

TEST(Planner, RefusesFlagsThatItCannotHonour) {
  for (const auto& [flags, message] :
       {std::pair("plan --gpus 4 --parallel cfg=2", "--gpus 4: --parallel cfg=2 needs 2"),
        {"plan --gpus 2 --partition profile", "its cuts are not known"},
        {"plan --memory nan", "--memory nan: must be a number"},
        {"bench --rank-alone --device cpu --parallel patch=4 --size 64x64", "too few rows"}}) {
    const TestProcess plan("tessera", absl::StrSplit(flags, ' '));
    EXPECT_NE(plan.AwaitExit(), kExitedCleanly);
    EXPECT_THAT(plan.output(), HasSubstr(message));
  }
}

TEST(Planner, ServerTakesItsChoice) {
  const std::string chosen = PlannedLayouts("--gpus 2 --dtype fp32")[0]["flags"];
  const TestServer server("--device cpu --devices 0,1 --parallel auto");
  const auto cluster = server.client().GetClusterInfo();
  EXPECT_TRUE(cluster->elastic());
  EXPECT_EQ("--parallel " + cluster->layout() + " --elastic", chosen);
}

TEST(Planner, NamesABadModel) {
  const TestProcess plan("tessera", {"plan", "--model", "tests"});
  EXPECT_NE(plan.AwaitExit(), kExitedCleanly);
  EXPECT_THAT(plan.output(), HasSubstr("tests: is not a diffusers folder"));
}

}  // namespace
}  // namespace tessera::testing
