#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "tests/client/fake_server.h"

namespace tessera::testing {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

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

// Each subcommand that calls a server, with the lines of its --help that describe flags.
std::map<std::string, std::vector<std::string>> CommandsThatCall() {
  const ScratchFolder folder;
  std::map<std::string, std::vector<std::string>> commands;
  for (const std::string& line : LinesUnder(RunTessera(folder, {"--help"}).out, "Subcommands:")) {
    const std::string command = WordsOf(line, " ")[0];
    const std::string help = RunTessera(folder, {command, "--help"}).out;
    if (!absl::StrContains(help, "\n  --server ")) continue;
    commands[command] = WordsOf(help, "\n");
    std::erase_if(commands[command], [](const auto& each) { return !each.starts_with("  --"); });
  }
  EXPECT_GE(commands.size(), 4);
  return commands;
}

TEST(Commands, EachFlagGoesBeforeTheEnvironment) {
  for (const auto& [command, flags] : CommandsThatCall()) {
    SCOPED_TRACE(command);
    const FakeServer of_flag({.task = v1::TASK_IMAGE});
    const FakeServer of_variable({.task = v1::TASK_IMAGE});
    const ScratchFolder& folder = of_flag.folder();
    WriteFile(folder / "key", "from-the-flag-0123456789");
    // Two flags have a variable. That of any other would fail the command, if it were read.
    std::vector<std::string> variables = {"TESSERA_SERVER= " + of_variable.address() + "\r",
                                          "TESSERA_API_KEY=from-the-variable"};
    for (const std::string& line : flags) {
      const std::string flag = WordsOf(line, " ")[0].substr(2);
      if (flag == "server" || flag == "api-key-file") continue;
      EXPECT_THAT(line, ::testing::Not(HasSubstr("TESSERA_")));
      variables.push_back(
          absl::StrReplaceAll("TESSERA_" + absl::AsciiStrToUpper(flag), {{"-", "_"}}) +
          "=/no/such");
    }
    const CommandResult result = RunTessera(
        folder, {command, "--server", of_flag.address(), "--api-key-file", "key"}, variables);
    EXPECT_TRUE(result.ok) << result.err;
    EXPECT_THAT(RunTessera(folder, {command, "--server="}, variables).err,
                HasSubstr("--server: must not be empty"));
    EXPECT_THAT(of_variable.callers(), IsEmpty());
    EXPECT_THAT(of_flag.callers(), Each("Bearer from-the-flag-0123456789"));
    EXPECT_TRUE(RunTessera(folder, {command}, variables).ok);
    EXPECT_THAT(of_variable.callers(), ::testing::Contains("Bearer from-the-variable"));
  }
}

TEST(Commands, AnEmptyValueTakesNoOtherFlagForItself) {
  const FakeServer server({.task = v1::TASK_IMAGE});
  EXPECT_TRUE(
      server.Run({"generate", "--negative-prompt=", "--no-metadata", "--prompt", "--seed="}).ok);
  EXPECT_THAT(server.requests().at(0), HasSubstr(R"(prompt: "--seed=" negative_prompt: "" seed:)"));
  EXPECT_THAT(server.requests().at(0), ::testing::Not(HasSubstr("metadata")));
}

TEST(Commands, EachFailsIfItsResultCannotBeWritten) {
  const FakeServer server({.task = v1::TASK_IMAGE});
  for (const auto& [command, flags] : CommandsThatCall()) {
    std::vector<std::vector<std::string>> cases = {{command, "--json"}, {command, "--help"}};
    if (command != "generate") cases.push_back({command});  // Which prints nothing there.
    for (const std::vector<std::string>& arguments : cases) {
      const CommandResult result = server.Run(arguments, {}, ">/dev/full");
      EXPECT_FALSE(result.ok) << command << " " << arguments.back();
      EXPECT_THAT(result.err, HasSubstr("cannot write standard output"));
    }
  }
  EXPECT_THAT(server.Run({"status", "--json"}, {}, ">/dev/full").err, HasSubstr("No space left"));
}

TEST(Commands, ResultsNameTheirApproximations) {
  const FakeServer images({.task = v1::TASK_IMAGE, .approximations = {"wire=int8", "a=b"}});
  const FakeServer texts({.task = v1::TASK_TEXT, .approximations = {"wire=int8", "a=b"}});
  for (const auto& [server, command] : {std::pair(&images, "generate"),
                                        {&images, "bench"},
                                        {&texts, "complete"},
                                        {&texts, "bench"}}) {
    const auto report = nlohmann::json::parse(server->Run({command, "--json"}).out);
    EXPECT_EQ(report.at("approximations").dump(), R"(["wire=int8","a=b"])");
    const CommandResult result = server->Run({command});
    EXPECT_THAT(result.out + result.err, HasSubstr("approximated with wire=int8, a=b\n"));
  }
  const CommandResult exact = FakeServer({}).Run({"generate", "--json"});
  EXPECT_EQ(nlohmann::json::parse(exact.out).at("approximations").dump(), "[]");
  EXPECT_THAT(exact.err, ::testing::Not(HasSubstr("approximated")));
}

TEST(Commands, OnlyGenerateAsksForMetadata) {
  const FakeServer server({.task = v1::TASK_IMAGE});
  for (const char* name : {"a.png", "a.jpg", "a.webp"}) server.Run({"generate", "--out", name});
  EXPECT_THAT(server.requests(), Each(HasSubstr("metadata: true")));
  server.Run({"generate", "--no-metadata"});
  server.Run({"bench", "--warmup", "0", "--requests", "1"});
  ASSERT_EQ(server.requests().size(), 5);
  EXPECT_THAT(server.requests()[3] + server.requests()[4], ::testing::Not(HasSubstr("metadata")));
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
