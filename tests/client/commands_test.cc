#include <absl/strings/str_split.h>
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "tests/client/fake_server.h"

namespace tessera::testing {
namespace {

using ::testing::HasSubstr;

std::vector<std::string> WordsOf(const std::string& text, const char* separators) {
  return absl::StrSplit(text, absl::ByAnyChar(separators), absl::SkipEmpty());
}

// The lines from the one after `heading` to the next blank one.
std::vector<std::string> LinesUnder(const std::string& help, const std::string& heading) {
  const size_t start = help.find(heading + "\n");
  if (start == std::string::npos) return {};
  const std::string rest = help.substr(start + heading.size());
  return WordsOf(rest.substr(0, rest.find("\n\n")), "\n");
}

TEST(Commands, EachHasJsonAndExamplesThatUseItsFlags) {
  const ScratchFolder folder;
  const std::vector<std::string> commands =
      LinesUnder(RunTessera(folder, {"--help"}).out, "Subcommands:");
  EXPECT_GE(commands.size(), 5);
  for (const std::string& line : commands) {
    const std::string command = WordsOf(line, " ")[0];
    const std::string help = RunTessera(folder, {command, "--help"}).out;
    EXPECT_THAT(help, HasSubstr("\n  --json ")) << command;
    const std::vector<std::string> examples = LinesUnder(help, "Examples:");
    EXPECT_GE(examples.size(), 2) << command;
    for (const std::string& example : examples) {
      EXPECT_THAT(example, ::testing::StartsWith("  tessera " + command));
      for (const std::string& word : WordsOf(example, " ")) {
        if (word.starts_with("--")) {
          EXPECT_THAT(help, HasSubstr("\n  " + word + " "));
        }
        // The rest are the worker's.
        if (word == "--rank-alone" || word == "--verify" || word == "--profile" ||
            word == "--self-test") {
          break;
        }
      }
    }
  }
}

TEST(Commands, StatusShowsTheModelTheQueueAndEachRank) {
  const FakeServer server({});
  const std::string table = server.Run({"status"}).out;
  EXPECT_THAT(table, HasSubstr("fake: video"));
  EXPECT_THAT(table, HasSubstr("layout  patch=2, bf16 with fp8\nqueue   5 waiting, 2 running\n"));
  EXPECT_THAT(table,
              HasSubstr("kernels fused\n        replica 0 leaves out group_norm: differs by 3\n"));
  EXPECT_THAT(table, HasSubstr("0  patch 0      cuda:0   41    yes   50%  5000 MB"));
  EXPECT_THAT(table, HasSubstr("1  patch 1  far cuda:1    -     no    0%     0 MB"));

  const auto report = nlohmann::json::parse(server.Run({"status", "--json"}).out);
  EXPECT_EQ(report["model"]["task"], "video");
  EXPECT_EQ(report["dtype"], "bf16");
  EXPECT_EQ(report["quantize"], "fp8");
  EXPECT_EQ(report["kernels"], "fused");
  EXPECT_EQ(report["left_out"][0]["form"], "group_norm");
  EXPECT_EQ(report["left_out"][0]["reason"], "differs\nby 3");
  EXPECT_EQ(report["queued"], 5);
  EXPECT_EQ(report["workers"][0]["peak_bytes"], 9'000'000'000);
  EXPECT_EQ(report["workers"][1]["place"]["patch"], 1);
}

TEST(Commands, StatusShowsTheWorkersWhileTheModelLoads) {
  const FakeServer server({.loading = true});
  const CommandResult result = server.Run({"status"});
  EXPECT_TRUE(result.ok);
  EXPECT_THAT(result.out, HasSubstr("not loaded yet"));
  EXPECT_THAT(result.out, HasSubstr("far cuda:1"));
}

}  // namespace
}  // namespace tessera::testing
