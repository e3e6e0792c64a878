#include "worker/models/clip_tokenizer.h"

#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "tests/support/tensors.h"

namespace tessera::testing {
namespace {

using models::ClipTokenizer;

void ExpectHuggingFacesIds(const std::filesystem::path& folder) {
  const ClipTokenizer tokenizer(folder);
  const auto cases = weights::Config::Read(kTestData / "tokens.json").Children("cases");
  ASSERT_FALSE(cases.empty());
  for (const weights::Config& expected : cases) {
    const auto text = expected.Get<std::string>("text");
    EXPECT_EQ(tokenizer.Encode(text).ids, expected.Get<std::vector<int64_t>>(folder.filename()))
        << text;
  }
}

TEST(ClipTokenizer, GivesHuggingFacesIds) {
  ExpectHuggingFacesIds(kPostcard / "tokenizer");
  ExpectHuggingFacesIds(kPostcard / "tokenizer_2");
}

TEST(ClipTokenizer, ReadsFilesAsWindowsSavesThem) {
  const ScratchFolder scratch;
  const auto folder = scratch.CopyPostcard() / "tokenizer_2";
  for (const auto& file : std::filesystem::directory_iterator(folder)) {
    WriteFile(file, "\uFEFF" + ReadFile(file) + "\n");
    ReplaceInFile(file, "\n", "\r\n");
  }
  ExpectHuggingFacesIds(folder);
}

TEST(ClipTokenizer, SpecialTokensMapOverridesTheConfiguration) {
  const ScratchFolder scratch;
  const auto folder = scratch.CopyPostcard() / "tokenizer_2";
  WriteFile(folder / "tokenizer_config.json", R"({"pad_token": "<|endoftext|>"})");
  ExpectHuggingFacesIds(folder);
}

TEST(ClipTokenizer, CountsWhatItCutsAndKeepsTheEndToken) {
  // No merge joins these, so each letter is a token.
  const auto tokens = ClipTokenizer(kPostcard / "tokenizer").Encode(std::string(32768, 'q'));
  EXPECT_EQ(tokens.cut, 32768 - 75);
  EXPECT_EQ(tokens.end_position, 76);
}

TEST(ClipTokenizer, NamesABadMerge) {
  const ScratchFolder scratch;
  const auto folder = scratch.CopyPostcard() / "tokenizer";
  WriteFile(folder / "merges.txt", "#version: 0.2\nu n\nun\n");
  EXPECT_THAT(ModelErrorOf([&] { const ClipTokenizer tokenizer(folder); }),
              ::testing::HasSubstr("merges.txt: line 3 is not two tokens"));
}

// It would match everywhere, without end.
TEST(ClipTokenizer, RefusesAnEmptySpecialToken) {
  const ScratchFolder scratch;
  const auto folder = scratch.CopyPostcard() / "tokenizer";
  WriteFile(folder / "vocab.json", R"({"": 614,)" + ReadFile(folder / "vocab.json").substr(1));
  WriteFile(folder / "special_tokens_map.json", R"({"pad_token": ""})");
  EXPECT_THAT(ModelErrorOf([&] { const ClipTokenizer tokenizer(folder); }),
              ::testing::HasSubstr(R"(pad_token = "" is not a token)"));
}

}  // namespace
}  // namespace tessera::testing
