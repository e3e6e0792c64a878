#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "common/base/limits.h"
#include "tests/support/images.h"
#include "tests/support/test_server.h"

namespace tessera::testing {
namespace {

using ::testing::HasSubstr;

TEST(CommandLine, GenerateShowsProgressAndWritesEachImage) {
  const TestServer server;
  const ScratchFolder scratch;
  const TestProcess client(
      "tessera", {"generate", "--server", server.address(), "--prompt", "blue sea", "--seed", "007",
                  "--steps", "3", "--guidance", "0", "--size", "64×24", "--count", "2", "--out",
                  scratch / "100%s-%03d.png"});
  EXPECT_EQ(client.AwaitExit(), kExitedCleanly);
  EXPECT_THAT(client.output(), HasSubstr("] 6/6 steps"));
  EXPECT_THAT(client.output(), HasSubstr("100%s-000.png (64x24, seed 7)"));
  EXPECT_GT(Psnr(ReadFile(scratch / "100%s-001.png"), GoldenImage("strip")), kSameImage);
}

TEST(CommandLine, GenerateNamesWhatIsWrongAndKeepsTheOldFile) {
  const TestServer server;
  const ScratchFolder scratch;
  const std::string out = scratch / "old.png";
  WriteFile(out, "old");
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases = {
      {{"--out", out, "--steps", "0"}, "INVALID_ARGUMENT: steps 0: must be from 1 to 1000"},
      {{"--out", out, "--guidance", "7,5"}, "--guidance 7,5: must be a number"},
      {{"--out", out, "--seed", "-1"}, "--seed -1: must be a whole number"},
      {{"--out", out, "--size", "512"}, "--size 512: must be WIDTHxHEIGHT"},
      {{"--out", out, "--prompt", "caf\xE9"}, "prompt is not valid UTF-8"},
      {{"--out", scratch / "none/a.png"}, "none/a.png: No such file or directory"}};
  for (auto [arguments, message] : cases) {
    arguments.insert(arguments.begin(), {"generate", "--overwrite", "--server", server.address()});
    const TestProcess client("tessera", arguments);
    EXPECT_NE(client.AwaitExit(), kExitedCleanly);
    EXPECT_THAT(client.output(), HasSubstr(message));
  }
  EXPECT_EQ(ReadFile(out), "old");
  EXPECT_EQ(server.Metric("tessera_step_duration_seconds_count"), 0);
}

TEST(CommandLine, APromptsFileOutlastsOverloadAndABadLine) {
  const TestServer server("--max-queue 2 --max-batch 1");
  const ScratchFolder scratch;
  WriteFile(scratch / "prompts.txt", "\uFEFFred hills\r\n\r\n" +
                                         std::string(kMaxPromptBytes + 1, 'q') +
                                         "\r\nblue sea \r\ndunes\r\nsnow\r\n");
  const TestProcess client(
      "tessera", {"generate", "--server", server.address(), "--prompts", scratch / "prompts.txt",
                  "--seed", "3", "--steps", "3", "--guidance", "0", "--size", "64x24", "--count",
                  "2", "--out", scratch / "%d.png"});
  EXPECT_EQ(client.AwaitExit(), "exited with status 1");
  EXPECT_THAT(client.output(), HasSubstr("line 3: INVALID_ARGUMENT: prompt"));
  EXPECT_THAT(client.output(), HasSubstr("1 of 5 prompts failed"));
  EXPECT_THAT(client.output(), HasSubstr("] 24/24 steps"));
  for (int number = 0; number < 10; ++number) {
    EXPECT_EQ(std::filesystem::exists(scratch / (std::to_string(number) + ".png")),
              number / 2 != 1);
  }
  EXPECT_GT(Psnr(ReadFile(scratch / "5.png"), GoldenImage("strip")), kSameImage);
}

TEST(CommandLine, BenchReportsTimesAndMemory) {
  const TestServer server;
  const TestProcess client("tessera", {"bench", "--server", server.address(), "--size", "64x64",
                                       "--steps", "2", "--requests", "3", "--json"});
  ASSERT_EQ(client.AwaitExit(), kExitedCleanly);
  const auto report = nlohmann::json::parse(client.output());
  EXPECT_GT(report["milliseconds"]["step"]["p50"], 0);
  EXPECT_GT(report["milliseconds"]["end_to_end"]["p50"], 0);
  EXPECT_GT(report["workers"][0]["peak_bytes"], report["workers"][0]["weight_bytes"]);
  EXPECT_EQ(server.Metric("tessera_requests_total"), 4);  // One of them to warm up.
}

TEST(CommandLine, OpenLoopKeepsSendingAndCountsRefusals) {
  const TestServer server("--max-queue 1 --max-batch 1");
  const TestProcess client("tessera", {"bench", "--server", server.address(), "--rate", "1000",
                                       "--requests", "10", "--warmup", "0", "--json"});
  ASSERT_EQ(client.AwaitExit(), kExitedCleanly);
  const auto report = nlohmann::json::parse(client.output());
  EXPECT_GT(report["refused"], 0);
  EXPECT_EQ(report["refused"],
            server.Metric("tessera_requests_total{model=\"postcard\",outcome=\"exhausted\"}"));
  EXPECT_EQ(server.Metric("tessera_requests_total"), 10);
}

TEST(CommandLine, BenchTimesARankAloneWithNoServer) {
  const TestProcess client("tessera", {"bench", "--rank-alone", "--device", "cpu", "--parallel",
                                       "cfg=2,patch=4", "--size", "128x128", "--steps", "1"});
  EXPECT_EQ(client.AwaitExit(), kExitedCleanly);
  EXPECT_THAT(client.output(), HasSubstr("rank 2 of cfg=2,patch=4 at 128x128, transfers left out"));
}

}  // namespace
}  // namespace tessera::testing
