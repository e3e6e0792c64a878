// What `tessera bench` does with no server.
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "tests/support/test_server.h"

namespace tessera::testing {
namespace {

using ::testing::HasSubstr;

std::string BenchOutput(const std::string& flags, bool succeeds = true) {
  const TestProcess bench("tessera",
                          absl::StrSplit("bench --device cpu --threads 1 " + flags, ' '));
  EXPECT_EQ(bench.AwaitExit() == kExitedCleanly, succeeds) << bench.output();
  return bench.output();
}

// It follows the log.
nlohmann::json BenchReport(const std::string& flags) {
  const std::string output = BenchOutput(flags + " --size 64x64 --json");
  return nlohmann::json::parse(output.substr(output.find("\n{")));
}

double LaunchesOf(const std::string& name, const nlohmann::json& table) {
  for (const nlohmann::json& row : table["kernels"]) {
    if (row["name"] == name) return row["launches"];
  }
  return 0;
}

TEST(Tools, ProfileKeepsAStepApartFromTheWarmUpAndTheDecoding) {
  const nlohmann::json one = BenchReport("--profile --steps 1");
  const nlohmann::json three = BenchReport("--profile --steps 3");
  for (const char* part : {"step", "decode"}) {
    EXPECT_GT(LaunchesOf("conv2d", one[part]), 0) << part;
    EXPECT_EQ(one[part]["launches"], three[part]["launches"]) << part;
  }
  EXPECT_LT(one["decode"]["launches"], one["step"]["launches"]);
  // With the operations that others call, the sum would be some multiple of the step.
  EXPECT_LT(one["step"]["milliseconds"], 1.5 * one["step_milliseconds"].get<double>());
}

TEST(Tools, ProfileHasNoDecodingForARankThatDoesNone) {
  const std::string flags = "--profile --steps 1 --size 64x64 --parallel pipeline=2 --rank ";
  const std::string first = BenchOutput(flags + "0");
  EXPECT_THAT(first, HasSubstr("  conv2d\n"));
  EXPECT_THAT(first, ::testing::Not(HasSubstr("Decoding")));
  EXPECT_THAT(BenchOutput(flags + "1"), HasSubstr("in all\n\nDecoding\n"));
}

TEST(Tools, SelfTestOnACpuTimesBothSteps) {
  const nlohmann::json report = BenchReport("--self-test --steps 1");
  EXPECT_EQ(report["forms"], nlohmann::json::array());
  EXPECT_GT(report["step"]["fused"]["milliseconds"], 0);
  EXPECT_GT(report["step"]["reference"]["milliseconds"], 0);
}

TEST(Tools, TakeTheKernelsTheQuantisationAndFormsToLeaveOut) {
  const nlohmann::json report = BenchReport(
      "--rank-alone --steps 1 --kernels reference --quantize fp8 --leave-out a --leave-out b,c");
  EXPECT_EQ(report["kernels"], "reference");
  EXPECT_EQ(report["quantize"], "fp8");
  EXPECT_EQ(report["left_out"], nlohmann::json({"a", "b", "c"}));
  EXPECT_THAT(BenchOutput("--rank-alone --steps 1 --size 64x64 --leave-out grup_norm"),
              HasSubstr("--leave-out grup_norm has no effect"));
}

TEST(Tools, SayWhyTheyFail) {
  for (const auto& [flags, message] :
       {std::pair("--profile --self-test", "give just one of"),
        {"--self-test --kernels reference", "--self-test times both"},
        {"--self-test --model tests", "tests: is not a diffusers folder"},
        {"--self-test --size 63x64", "Failed: fused step, reference step"},
        {"--profile --check-timeout 5", "--check-timeout requires --self-test"}}) {
    EXPECT_THAT(BenchOutput(flags, /*succeeds=*/false), HasSubstr(message));
  }
}

}  // namespace
}  // namespace tessera::testing
