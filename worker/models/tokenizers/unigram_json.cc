#include "worker/models/tokenizers/unigram_json.h"

#include <bit>
#include <set>
#include <vector>

#include <absl/strings/escaping.h>
#include <google/protobuf/unknown_field_set.h>

namespace tessera::models {
namespace {

using google::protobuf::UnknownFieldSet;
using weights::Config;

// The numbers of sentencepiece_model.proto.
constexpr int kPiecesField = 1;
constexpr int kNormalizerField = 3;
constexpr int kTextField = 1;
constexpr int kScoreField = 2;
constexpr int kTypeField = 3;
constexpr int kCharsMapField = 2;
constexpr int kUnknownType = 2;
constexpr int kControlType = 3;

// Empty if there is none. The converter's other steps only do what SentencePiece does to spaces.
std::string CharsMapOf(const Config& tokenizer) {
  if (!tokenizer.Has("normalizer")) return "";
  const Config normalizer = tokenizer.Child("normalizer");
  std::string bytes;
  for (const Config& step : normalizer.Has("normalizers") ? normalizer.Children("normalizers")
                                                          : std::vector{normalizer}) {
    if (step.Choice("type", {"Precompiled", "Replace", "Strip"}) != "Precompiled") continue;
    if (!absl::Base64Unescape(step.Get<std::string>("precompiled_charsmap", ""), &bytes))
      step.Refuse("precompiled_charsmap", "is not Base64");
  }
  return bytes;
}

}  // namespace

std::string SentencePieceModelOf(const Config& tokenizer_json) {
  const Config unigram = tokenizer_json.Child("model");
  unigram.Choice("type", {"Unigram"});
  unigram.RequireIfPresent({{"byte_fallback", "false"}});
  std::vector<std::pair<std::string, double>> pieces = unigram.ScoredWords("vocab");
  std::set<std::string> added;
  for (const Config& token : tokenizer_json.Children("added_tokens"))
    added.insert(token.Get<std::string>("content"));
  while (!pieces.empty() && pieces.back().first.starts_with("<extra_id_")) pieces.pop_back();

  UnknownFieldSet model;
  const auto unknown = unigram.Get<int64_t>("unk_id");
  for (int64_t id = 0; id < std::ssize(pieces); ++id) {
    const auto& [text, score] = pieces[id];
    UnknownFieldSet piece;
    piece.AddLengthDelimited(kTextField, text);
    piece.AddFixed32(kScoreField, std::bit_cast<uint32_t>(static_cast<float>(score)));
    if (id == unknown || added.contains(text))
      piece.AddVarint(kTypeField, id == unknown ? kUnknownType : kControlType);
    piece.SerializeToString(model.AddLengthDelimited(kPiecesField));
  }
  UnknownFieldSet normalizer;
  normalizer.AddLengthDelimited(kCharsMapField, CharsMapOf(tokenizer_json));
  normalizer.SerializeToString(model.AddLengthDelimited(kNormalizerField));
  std::string bytes;
  model.SerializeToString(&bytes);
  return bytes;
}

}  // namespace tessera::models
