#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "tessera/client.h"
#include "tests/client/fake_server.h"

namespace tessera::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr const char* kFakeText = " café 100%s\nend";

TEST(Complete, PrintsOnlyTheContinuation) {
  const FakeServer server({.task = v1::TASK_TEXT});
  const CommandResult result = server.Run(
      {"complete", "--prompt", "A", "--max-tokens", "7", "--temperature", "0", "--top-k", "4",
       "--top-p", "0.5", "--seed", "0", "--stop", "[a,b]", "--stop", "\n", "--stop", "--"});
  EXPECT_EQ(result.out, kFakeText);
  EXPECT_EQ(result.err, "warning: it is made up\n");
  EXPECT_THAT(server.requests(),
              ElementsAre(R"(prompt: "A" max_tokens: 7 temperature: 0 top_k: 4 top_p: 0.5 )"
                          R"(seed: 0 stop: "[a,b]" stop: "\n" stop: "--")"));
}

TEST(Complete, RetriesKeepTheSeedAndRepeatNoText) {
  const FakeServer server({.task = v1::TASK_TEXT, .cuts = {3, 1, 4}});
  const auto report = nlohmann::json::parse(server.Run({"complete", "--json"}).out);
  EXPECT_EQ(report["text"], kFakeText);
  EXPECT_EQ(report["tokens"].dump(), "[0,1,2,3,4]");
  EXPECT_EQ(report["ending"], "stop_string");
  EXPECT_EQ(server.requests(), std::vector(4, "seed: " + report["seed"].dump()));
}

TEST(Complete, TwoDifferentTextsAreNotSpliced) {
  const FakeServer server({.task = v1::TASK_TEXT, .cuts = {1}, .forgetful = true});
  const CommandResult result = server.Run({"complete"});
  EXPECT_FALSE(result.ok);
  EXPECT_EQ(result.out, " caf");
  EXPECT_THAT(result.err, HasSubstr("ABORTED: the server was lost"));
}

TEST(Complete, ACallbacksErrorEndsTheCall) {
  const FakeServer server({.task = v1::TASK_TEXT});
  int pieces = 0;
  const auto refuse = [&](const v1::Piece& /*piece*/) {
    ++pieces;
    return absl::UnavailableError("enough");
  };
  EXPECT_EQ(Client({server.address()}).Complete({}, {refuse}).status().message(), "enough");
  EXPECT_EQ(pieces, 1);
}

TEST(Complete, NamesTextThatIsNotUtf8) {
  const FakeServer server({.task = v1::TASK_TEXT});
  EXPECT_THAT(server.Run({"complete", "--stop", "\xE9"}).err, HasSubstr("stop is not valid UTF-8"));
}

TEST(Complete, BenchReportsTokensAndFlops) {
  const FakeServer server({.task = v1::TASK_TEXT});
  const auto report = nlohmann::json::parse(
      server.Run({"bench", "--max-tokens", "5", "--requests", "4", "--clients", "2", "--json"})
          .out);
  EXPECT_THAT(server.requests()[0], HasSubstr("max_tokens: 5"));
  EXPECT_EQ(report["completion_tokens"], 20);
  EXPECT_DOUBLE_EQ(report["flops_per_second"], 1e6 * report["tokens_per_second"].get<double>());
  EXPECT_GT(report["milliseconds"]["first_token"]["p50"], 0);
  EXPECT_THAT(server.Run({"bench"}).out, HasSubstr("GFLOP/s"));
  EXPECT_THAT(server.Run({"bench", "--steps", "4"}).err,
              HasSubstr("--steps does not apply: fake makes text"));
}

}  // namespace
}  // namespace tessera::testing
