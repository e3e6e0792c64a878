#include "worker/models/tokenizers/t5_tokenizer.h"

#include <algorithm>

#include <absl/strings/str_cat.h>

#include "worker/models/tokenizers/unigram_json.h"
#include "worker/weights/input_file.h"

namespace tessera::models {

T5Tokenizer::T5Tokenizer(const std::filesystem::path& folder) {
  const TokenizerFiles files(folder);
  const std::filesystem::path model = folder / "spiece.model";
  pieces_ = !weights::IsListed(model) && files.tokenizer_json().Has("model")
                ? SentencePieces::Parse(SentencePieceModelOf(files.tokenizer_json()),
                                        folder / "tokenizer.json")
                : SentencePieces::Parse(weights::ReadWhole(model), model);
  unigram_ = Unigram(pieces_->Vocabulary(), pieces_->unknown_id());
  const weights::Config& config = files.config();
  // `legacy` is not among these, since it has no effect in transformers 5.
  config.RequireIfPresent({{"sp_model_kwargs", "{}"},
                           {"padding_side", R"("right")"},
                           {"truncation_side", R"("right")"}});

  // Their ids count down from the end of the vocabulary.
  const auto extra_ids = config.Get<int64_t>("extra_ids", 100);
  if (extra_ids < 0 || extra_ids > 10000) config.Refuse("extra_ids", "must be from 0 to 10000");
  for (int64_t i = 0; i < extra_ids; ++i) {
    added_tokens_.Add({.content = absl::StrCat("<extra_id_", i, ">"),
                       .id = unigram_.size() + extra_ids - 1 - i,
                       .strips_left = true,
                       .strips_right = true});
  }
  for (const AddedToken& token : files.Added()) added_tokens_.Add(token);

  const auto add_special = [&](const std::string& key, const std::string& fallback) {
    AddedToken token = files.Special(key, fallback);
    token.id = IdOf(token.content);
    if (added_tokens_.Find(token.content) == nullptr) added_tokens_.Add(token);
    return token.id;
  };
  add_special("unk_token", "<unk>");
  end_token_ = add_special("eos_token", "</s>");
  pad_token_ = add_special("pad_token", "<pad>");
}

int64_t T5Tokenizer::IdOf(const std::string& piece) const {
  const AddedToken* added = added_tokens_.Find(piece);
  return added != nullptr ? added->id : unigram_.IdOf(piece);
}

T5Tokenizer::Tokens T5Tokenizer::Encode(const std::string& utf8, int64_t most_tokens) const {
  Tokens tokens;
  std::vector<int64_t>& ids = tokens.ids;
  added_tokens_.Split(
      utf8, ids, [&](std::string_view words) { unigram_.Encode(pieces_->Normalize(words), ids); });
  tokens.cut = std::max<int64_t>(0, std::ssize(ids) + 1 - most_tokens);
  ids.resize(ids.size() - tokens.cut);
  ids.push_back(end_token_);
  return tokens;
}

int64_t T5Tokenizer::largest_id() const {
  return std::max(unigram_.size() - 1, added_tokens_.largest_id());
}

}  // namespace tessera::models
