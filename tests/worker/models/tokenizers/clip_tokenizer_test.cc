#include "worker/models/tokenizers/clip_tokenizer.h"

#include <sstream>

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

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

// Leaves nothing in the folder but a tokenizer.json.
void ConvertToTokenizerJson(const std::filesystem::path& folder, bool merges_as_pairs) {
  using Json = nlohmann::json;
  Json whole = {
      {"padding", nullptr},
      {"model", {{"type", "BPE"}, {"vocab", Json::parse(ReadFile(folder / "vocab.json"))}}}};
  std::istringstream merges(ReadFile(folder / "merges.txt"));
  std::string left, right;
  std::getline(merges, left);  // The version.
  while (merges >> left >> right) {
    whole["model"]["merges"].push_back(merges_as_pairs ? Json::array({left, right})
                                                       : Json(absl::StrCat(left, " ", right)));
  }
  const Json config = Json::parse(ReadFile(folder / "tokenizer_config.json"));
  for (const auto& added : config["added_tokens_decoder"].items()) {
    whole["added_tokens"].push_back(added.value());
    whole["added_tokens"].back()["id"] = std::stoi(added.key());
  }
  std::filesystem::remove_all(folder);
  std::filesystem::create_directory(folder);
  WriteFile(folder / "tokenizer.json", whole.dump());
}

TEST(ClipTokenizer, GivesHuggingFacesIds) {
  ExpectHuggingFacesIds(kPostcard / "tokenizer");
  ExpectHuggingFacesIds(kPostcard / "tokenizer_2");
}

TEST(ClipTokenizer, ReadsTokenizerJsonAlone) {
  for (const bool merges_as_pairs : {false, true}) {
    const ScratchFolder scratch;
    const auto model = scratch.CopyPostcard();
    for (const char* name : {"tokenizer", "tokenizer_2"}) {
      ConvertToTokenizerJson(model / name, merges_as_pairs);
      ExpectHuggingFacesIds(model / name);
    }
  }
}

TEST(ClipTokenizer, RefusesAnotherKindOfTokenizerJson) {
  const ScratchFolder scratch;
  WriteFile(scratch / "tokenizer.json", R"({"model": {"type": "Unigram"}})");
  EXPECT_THAT(ModelErrorOf([&] { const ClipTokenizer tokenizer(scratch.path()); }),
              ::testing::HasSubstr(R"(tokenizer.json: type = "Unigram" is not implemented)"));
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
  EXPECT_EQ(tokens.ids.back(), ClipTokenizer(kPostcard / "tokenizer").Encode("").ids[1]);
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
