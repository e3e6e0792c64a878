#include "common/prompt/webui_prompt.h"

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

#include "common/prompt/embedding_names.h"
#include "common/prompt/request_prompts.h"

namespace tessera::testing {
namespace {

using ::testing::HasSubstr;

// Each span as {text}weight, and a break as a slash.
std::string SpansOfPrompt(const std::string& typed) {
  const absl::StatusOr<WebuiPrompt> prompt = WebuiPrompt::Parse(typed);
  if (!prompt.ok()) return std::string(prompt.status().message());
  std::string shown;
  for (const WebuiPrompt::Span& span : prompt->spans)
    shown += span.is_break ? "/" : absl::StrCat("{", span.text, "}", span.weight);
  return shown;
}

TEST(WebuiPrompt, WeighsAsAWebUiDoes) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", ""},
      {"a (b) [c]", "{a }1{b}1.1{ }1{c}0.909091"},
      {"((a) b: 2 )[(c)]", "{a}2.2{ b}2{c}1"},
      {"(a:-.5)(b:+1.)", "{a}-0.5{b}1"},
      {"(sun)(set)", "{sunset}1.1"},
      {"a) b] c:2) (d [e", "{a) b] c:2) }1{d }1.1{e}1"},
      {"([a)b]", "{a}1{b}0.909091"},
      {R"(\(a:2\) \[b|c\] \\(d) \e)", R"({(a:2) [b|c] \}1{d}1.1{ e}1)"},
      {"(note: well...) (a:nan)", "{note: well...}1.1{ }1{a:nan}1.1"},
      {"a BREAK BREAK (b,BREAK，c)", "{a}1//{b,}1.1/{，c}1.1"},
      {"BREAKFAST, éBREAK BREAK_ break", "{BREAKFAST, éBREAK BREAK_ break}1"},
      {"a<lora:b#[1]:0.5>c <d> <:e> <f:> g <h:i", "{ac <d> <:e> <f:> g <h:i}1"},
      {"a # (b\nc \\#1", "{a \nc #1}1"},
      {"a|b [c: d] [(e|f)]", "{a|b }1{c: d}0.909091{ e|f}1"}};
  for (const auto& [typed, spans] : cases) EXPECT_EQ(SpansOfPrompt(typed), spans) << typed;
}

TEST(WebuiPrompt, RefusesSchedulesAndWhatIsPastItsLimits) {
  for (const char* schedule : {"[a:b:0.5]", "[a: 3 ]", "[a::.2]", "[(a:2):3]", "[a|b]", "[a||]"})
    EXPECT_THAT(SpansOfPrompt(absl::StrCat("((x] ", schedule, ")")), HasSubstr(schedule));
  EXPECT_THAT(SpansOfPrompt(std::string(30'000, '[')), HasSubstr("more than 64 deep"));
  EXPECT_THAT(SpansOfPrompt("(a:1.2.3)"), HasSubstr("not a number"));
  EXPECT_THAT(SpansOfPrompt("((a:20):20)"), HasSubstr("must be from -100 to 100"));
  EXPECT_THAT(SpansOfPrompt("((a:" + std::string(400, '9') + "):0)"), HasSubstr("must be from"));
}

TEST(WebuiPrompt, ProseIsNotTakenForItsSyntax) {
  for (const char* prose : {"a cat (tabby) [sic]", "film still (16:9) at 10:30)", "a <b: c> d",
                            "BREAKING: FISH AND CHIPS", "(a) b:1.5)"})
    EXPECT_EQ(FindWebuiSyntax(prose), "") << prose;
  for (const char* syntax : {"(a:1.5)", "(a2:0.5)", "(a:2)", "<LoRA:a:1>", "BREAK", "[a|b]"})
    EXPECT_EQ(FindWebuiSyntax(absl::StrCat("(x) ", syntax, " y")), syntax);
}

TEST(EmbeddingNames, FindsTheLongestWholeNameInAnyCase) {
  EmbeddingNames names;
  for (const char* name : {"ink", "Ink-2", "café"}) names.Add(name);
  std::string shown;
  for (const auto& [text, name] : names.Split("pink inks INK,ink-2 ink-3 CAFE\u0301."))
    absl::StrAppend(&shown, text, "{", name, "}");
  EXPECT_EQ(shown, "pink inks {ink},{Ink-2} {ink}-3 {café}.{}");
}

TEST(MostTextChunks, AllowsForBreaksCommasAndEmbeddings) {
  worker::v1::JobSpec spec;
  v1::GenerateRequest& request = *spec.mutable_generate();
  request.set_prompt(std::string(size_t{2} * 56, '1') + " BREAK ink");
  request.set_negative_prompt(std::string(30'000, '1'));
  EXPECT_EQ(MostTextChunks(spec), 1);
  request.set_prompt_syntax("webui");
  EXPECT_EQ(MostTextChunks(spec), 4);
  spec.add_embeddings()->set_name("ink");
  EXPECT_EQ(MostTextChunks(spec), 6);
  spec.set_branches(2);
  EXPECT_EQ(MostTextChunks(spec), kMaxPromptChunks);
}

}  // namespace
}  // namespace tessera::testing
