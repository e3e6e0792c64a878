// GPT-2's and T5's tokenizers, against what tests/models/make_text_goldens.py recorded.
#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "tests/support/tensors.h"
#include "worker/models/tokenizers/gpt2_tokenizer.h"
#include "worker/models/tokenizers/t5_tokenizer.h"

namespace tessera::testing {
namespace {

using models::Gpt2Tokenizer;
using models::T5Tokenizer;
using ::testing::HasSubstr;
using TokenIds = std::vector<int64_t>;

const std::filesystem::path kGpt2Files = kTestData / "text/gpt2";
const std::filesystem::path kT5Files = kTestData / "text/t5";

void ExpectTransformersIds(const std::string& key,
                           const std::function<TokenIds(const std::string&)>& encode) {
  const auto cases = weights::Config::Read(kTestData / "text/tokens.json").Children("cases");
  ASSERT_FALSE(cases.empty());
  for (const weights::Config& expected : cases) {
    const auto text = expected.Get<std::string>("text");
    EXPECT_EQ(encode(text), expected.Get<TokenIds>(key)) << text;
  }
}

void ExpectGpt2Ids(const std::filesystem::path& folder, const std::string& key = "gpt2") {
  const Gpt2Tokenizer tokenizer(folder);
  ExpectTransformersIds(key, [&](const std::string& text) { return tokenizer.Encode(text); });
  EXPECT_EQ(tokenizer.end_token(), 383);
  EXPECT_EQ(tokenizer.largest_id(), 388);
}

void ExpectT5Ids(const std::filesystem::path& folder) {
  const T5Tokenizer tokenizer(folder);
  ExpectTransformersIds("t5",
                        [&](const std::string& text) { return tokenizer.Encode(text, 128).ids; });
  EXPECT_EQ(tokenizer.pad_token(), 0);
  EXPECT_EQ(tokenizer.largest_id(), 74);
}

std::string Gpt2RoundTrip(const Gpt2Tokenizer& tokenizer, const std::string& text) {
  std::string bytes;
  for (const int64_t id : tokenizer.Encode(text)) bytes += tokenizer.BytesOf(id);
  return bytes;
}

TEST(Gpt2Tokenizer, GivesTransformersIdsFromEachFormOfFolder) {
  ExpectGpt2Ids(kGpt2Files);
  const std::vector<std::vector<std::string>> forms = {
      {"tokenizer.json"}, {"vocab.json", "merges.txt", "tokenizer_config.json"}};
  for (const std::vector<std::string>& files : forms) {
    const ScratchFolder scratch;
    for (const std::string& file : files) std::filesystem::copy(kGpt2Files / file, scratch.path());
    ExpectGpt2Ids(scratch.path());
  }
}

TEST(Gpt2Tokenizer, ReadsTheOldListOfAddedTokens) {
  const ScratchFolder scratch;
  for (const char* file : {"vocab.json", "merges.txt", "added_tokens.json"}) {
    std::filesystem::copy(kGpt2Files / file, scratch.path());
  }
  EXPECT_EQ(Gpt2Tokenizer(scratch.path()).Encode("foxy<|endoftext|>"), TokenIds({386, 383}));
}

TEST(Gpt2Tokenizer, ReadsFilesAsWindowsSavesThem) {
  const ScratchFolder scratch;
  for (const auto& file : std::filesystem::directory_iterator(kGpt2Files)) {
    const auto copy = scratch / file.path().filename();
    WriteFile(copy, "\uFEFF" + ReadFile(file));
    ReplaceInFile(copy, "\n", "\r\n");
  }
  ExpectGpt2Ids(scratch.path());
}

TEST(Gpt2Tokenizer, AddsASpaceWhereConfigured) {
  const ScratchFolder scratch;
  std::filesystem::copy(kGpt2Files, scratch.path());
  ReplaceInFile(scratch / "tokenizer_config.json", R"("add_prefix_space":false)",
                R"("add_prefix_space":true)");
  ExpectGpt2Ids(scratch.path(), "gpt2_prefix_space");
}

TEST(Gpt2Tokenizer, GivesEveryByteBack) {
  const Gpt2Tokenizer tokenizer(kGpt2Files);
  std::string text = "café 猫と海 🐈<|endoftext|>";
  for (int byte = 0; byte < 256; ++byte) text += static_cast<char>(byte);
  text += "\xF0\x9F";  // Half a character.
  EXPECT_EQ(Gpt2RoundTrip(tokenizer, text), text);
  EXPECT_EQ(tokenizer.BytesOf(-1), "");
  EXPECT_EQ(tokenizer.BytesOf(tokenizer.largest_id() + 1), "");
}

TEST(Gpt2Tokenizer, TakesLongRuns) {
  const std::string text = std::string(200000, ' ') + std::string(200000, 'l') + "!";
  EXPECT_TRUE(Gpt2RoundTrip(Gpt2Tokenizer(kGpt2Files), text) == text);
}

TEST(Gpt2Tokenizer, NamesWhatItCannotFollow) {
  const std::vector<std::array<std::string, 4>> cases = {
      {"tokenizer.json", R"("normalizer":null)", R"("normalizer":{"type":"NFC"})", "normalizer"},
      {"tokenizer.json", R"("use_regex":true)", R"("use_regex":false)", "use_regex"},
      {"tokenizer.json", R"("content":"foxy")", R"("content":"")", "content"},
      {"tokenizer_config.json", R"("bos_token")", R"("add_bos_token":true,"x")", "add_bos_token"},
      {"tokenizer_config.json", R"("single_word":false)", R"("single_word":true)", "single_word"}};
  for (const auto& [file, from, to, key] : cases) {
    const ScratchFolder scratch;
    std::filesystem::copy(kGpt2Files, scratch.path());
    ReplaceInFile(scratch / file, from, to);
    EXPECT_THAT(ModelErrorOf([&] { const Gpt2Tokenizer tokenizer(scratch.path()); }),
                HasSubstr(c10::str(file, ": ", key, " = ")));
  }
}

TEST(T5Tokenizer, GivesTransformersIds) { ExpectT5Ids(kT5Files); }

TEST(T5Tokenizer, NumbersTheExtraIdsWhereNoFileListsThem) {
  const ScratchFolder scratch;
  std::filesystem::copy(kT5Files / "spiece.model", scratch.path());
  WriteFile(scratch / "tokenizer_config.json", R"({"extra_ids": 11})");
  ExpectT5Ids(scratch.path());
}

TEST(T5Tokenizer, GivesTheSameIdsWhateverLegacySays) {
  const ScratchFolder scratch;
  std::filesystem::copy(kT5Files, scratch.path());
  ReplaceInFile(scratch / "tokenizer_config.json", R"("legacy":true)", R"("legacy":false)");
  ExpectT5Ids(scratch.path());
}

TEST(T5Tokenizer, CountsWhatItCutsAndKeepsTheEndToken) {
  const T5Tokenizer tokenizer(kT5Files);
  ExpectTransformersIds("t5_cut_to_8", [&](const std::string& text) {
    const T5Tokenizer::Tokens whole = tokenizer.Encode(text, 128);
    EXPECT_EQ(tokenizer.Encode(text, std::ssize(whole.ids)).cut, 0);
    const T5Tokenizer::Tokens tokens = tokenizer.Encode(text, 8);
    EXPECT_EQ(tokens.cut, std::ssize(whole.ids) - std::ssize(tokens.ids));
    return tokens.ids;
  });
}

TEST(T5Tokenizer, NamesWhatItCannotFollow) {
  const ScratchFolder scratch;
  const auto error = [&] { return ModelErrorOf([&] { const T5Tokenizer t5(scratch.path()); }); };
  EXPECT_THAT(error(), HasSubstr("spiece.model: "));
  const std::string model = ReadFile(kT5Files / "spiece.model");
  for (size_t size = 1; size < model.size(); ++size) {
    WriteFile(scratch / "spiece.model", model.substr(0, size));
    ASSERT_THAT(error(), HasSubstr("spiece.model: is not a whole SentencePiece model")) << size;
  }
  WriteFile(scratch / "spiece.model", model);
  WriteFile(scratch / "tokenizer_config.json", R"({"padding_side": "left"})");
  EXPECT_THAT(error(), HasSubstr(R"(tokenizer_config.json: padding_side = "left" is not)"));
}

}  // namespace
}  // namespace tessera::testing
