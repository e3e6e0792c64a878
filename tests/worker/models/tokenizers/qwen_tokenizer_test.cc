// Against what tests/models/make_qwen_goldens.py recorded.
#include "worker/models/tokenizers/qwen_tokenizer.h"

#include <absl/strings/str_join.h>
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "tests/support/files.h"
#include "tests/support/tensors.h"

namespace tessera::testing {
namespace {

using models::QwenTokenizer;

const std::filesystem::path kQwenFiles = kTestData / "text/qwen3";

void ExpectQwenIds(const std::filesystem::path& folder) {
  const QwenTokenizer tokenizer(folder);
  const auto golden = weights::Config::Read(kQwenFiles / "tokens.json");
  EXPECT_EQ(tokenizer.pad_token(), golden.Get<int64_t>("pad_token"));
  EXPECT_EQ(tokenizer.largest_id(), golden.Get<int64_t>("largest_id"));
  ASSERT_FALSE(golden.Children("cases").empty());
  for (const weights::Config& expected : golden.Children("cases")) {
    const auto text = expected.Get<std::string>("text");
    for (const bool thinking : {true, false}) {
      EXPECT_EQ(tokenizer.EncodeChat(text, thinking, 512).ids,
                expected.Get<std::vector<int64_t>>(thinking ? "thinking" : "direct"))
          << text;
    }
  }
}

TEST(QwenTokenizer, GivesTransformersIdsFromEachFormOfFolder) {
  ExpectQwenIds(kQwenFiles);

  const ScratchFolder whole;
  std::filesystem::copy(kQwenFiles / "tokenizer.json", whole.path());
  ExpectQwenIds(whole.path());

  const ScratchFolder apart;
  const nlohmann::json model =
      nlohmann::json::parse(ReadFile(kQwenFiles / "tokenizer.json"))["model"];
  std::string merges = "#version: 0.2\n";
  for (const nlohmann::json& pair : model["merges"])
    merges += absl::StrJoin(pair.get<std::vector<std::string>>(), " ") + "\n";
  WriteFile(apart / "merges.txt", merges);
  WriteFile(apart / "vocab.json", model["vocab"].dump());
  std::filesystem::copy(kQwenFiles / "tokenizer_config.json", apart.path());
  ExpectQwenIds(apart.path());
}

TEST(QwenTokenizer, KeepsTheFirstTokensAndCountsTheRest) {
  const QwenTokenizer tokenizer(kQwenFiles);
  const std::string text = std::string(200000, ' ') + std::string(200000, 'l') + "\n\n!";
  QwenTokenizer::Encoded whole = tokenizer.EncodeChat(text, true, 1 << 20);
  const int64_t tokens = std::ssize(whole.ids);
  EXPECT_EQ(tokenizer.EncodeChat(text, true, tokens).cut, 0);
  const QwenTokenizer::Encoded first = tokenizer.EncodeChat(text, true, 512);
  EXPECT_EQ(first.cut, tokens - 512);
  whole.ids.resize(512);
  EXPECT_EQ(first.ids, whole.ids);
}

TEST(QwenTokenizer, NamesWhatItCannotFollow) {
  const auto error_with = [](const std::string& file, const std::string& text) {
    const ScratchFolder scratch;
    std::filesystem::copy(kQwenFiles / "tokenizer.json", scratch.path());
    WriteFile(scratch / file, text);
    return ModelErrorOf([&] { const QwenTokenizer tokenizer(scratch.path()); });
  };
  using ::testing::HasSubstr;
  EXPECT_THAT(error_with("chat_template.jinja", "<|im_start|>system\nYou help.<|im_end|>"),
              HasSubstr("chat_template.jinja: its chat template lacks enable_thinking"));
  EXPECT_THAT(error_with("tokenizer_config.json", R"({"chat_template": "[INST]"})"),
              HasSubstr("tokenizer_config.json: its chat template lacks <|im_start|>"));
  EXPECT_THAT(error_with("tokenizer_config.json", R"({"padding_side": "left"})"),
              HasSubstr("padding_side = "));
}

}  // namespace
}  // namespace tessera::testing
