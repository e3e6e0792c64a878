#include "worker/models/tokenizers/clip_tokenizer.h"

#include <algorithm>
#include <map>
#include <set>
#include <stdexcept>
#include <string_view>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <unicode/locid.h>
#include <unicode/normalizer2.h>
#include <unicode/regex.h>
#include <unicode/uchar.h>

#include "worker/models/tokenizers/added_tokens.h"
#include "worker/models/tokenizers/byte_pairs.h"
#include "worker/weights/config.h"

namespace tessera::models {
namespace {

using icu::UnicodeString;
using weights::Config;

void Check(UErrorCode status) {
  if (U_FAILURE(status) != 0) throw std::runtime_error(std::string("ICU: ") + u_errorName(status));
}

// NFC, then lower case. Letter by letter, as Hugging Face does it: a word's last sigma stays σ.
std::string Normalize(std::string_view text) {
  UErrorCode status = U_ZERO_ERROR;
  const icu::Normalizer2* nfc = icu::Normalizer2::getNFCInstance(status);
  Check(status);
  const UnicodeString composed = nfc->normalize(UnicodeString::fromUTF8(text), status);
  Check(status);
  UnicodeString lower;
  for (int32_t i = 0; i < composed.length(); i = composed.moveIndex32(i, 1)) {
    lower += UnicodeString(composed.char32At(i)).toLower(icu::Locale::getRoot());
  }
  std::string utf8;
  return lower.toUTF8String(utf8);
}

// For where no configuration names one. A tokenizer.json seldom does either, but "!" is only ever
// made a special token to pad with.
std::string DefaultPadToken(const Config& tokenizer_json) {
  if (tokenizer_json.Has("padding"))
    return tokenizer_json.Child("padding").Get<std::string>("pad_token");
  for (const Config& token : tokenizer_json.Children("added_tokens")) {
    if (token.Get("special", false) && token.Get<std::string>("content") == "!") return "!";
  }
  return "<|endoftext|>";
}

}  // namespace

class ClipTokenizer::Impl {
 public:
  Impl(const std::filesystem::path& folder, bool is_slow) : byte_pairs_(folder, "</w>") {
    const bool has_only_json = HasOnlyTokenizerJson(folder);
    const TokenizerFiles files(folder, /*read_tokenizer_json=*/has_only_json);
    // Nothing else says what pads, so without tokenizer.json this file must be there.
    const Config config =
        has_only_json ? files.config() : Config::Read(folder / "tokenizer_config.json");
    config.RequireIfPresent({{"padding_side", R"("right")"}, {"truncation_side", R"("right")"}});
    length_ = config.Size("model_max_length", 77);
    if (length_ < 2) config.Refuse("model_max_length", "leaves no room for the start and end");
    largest_id_ = byte_pairs_.largest_id();
    start_id_ = AddSpecial(files.Special("bos_token", "<|startoftext|>"));
    end_id_ = AddSpecial(files.Special("eos_token", "<|endoftext|>"));
    pad_id_ = AddSpecial(files.Special("pad_token", DefaultPadToken(files.tokenizer_json())));
    std::vector<AddedToken> added = files.Added();
    for (AddedToken& token : added) {
      // As in transformers, the vocabulary has the last word on an id.
      if (byte_pairs_.Has(token.content)) token.id = byte_pairs_.IdOf(token.content);
      if (is_slow && !has_only_json && token.id > byte_pairs_.largest_id())
        token.normalized = false;
      Add(token);
    }
    ListMultiVectorWords(added);

    UErrorCode status = U_ZERO_ERROR;
    word_.reset(icu::RegexPattern::compile(
        R"('(?:[stmd]|re|ve|ll)|\p{L}+|\p{N}|[^\p{White_Space}\p{L}\p{N}]+)", 0, status));
    Check(status);
  }

  std::vector<int64_t> Tokenize(const std::string& text) const {
    std::vector<int64_t> ids;
    Split(text, ids,
          [&](std::string_view words) { EncodeWords(UnicodeString::fromUTF8(words), ids); });
    return ids;
  }

  Tokens Frame(const std::vector<int64_t>& text_ids) const {
    Tokens tokens = {.ids = {start_id_}};
    std::vector<int64_t>& ids = tokens.ids;
    ids.insert(ids.end(), text_ids.begin(), text_ids.end());
    tokens.cut = std::max<int64_t>(0, std::ssize(ids) + 1 - length_);
    ids.resize(ids.size() - tokens.cut);
    ids.push_back(end_id_);
    ids.resize(length_, pad_id_);
    return tokens;
  }

  std::string ExpandMultiVectorWords(std::string text) const {
    if (expansions_.empty()) return text;
    std::vector<int64_t> ids;
    Split(text, ids, [](std::string_view) {});
    for (const int64_t id : std::set(ids.begin(), ids.end())) {
      if (!expansions_.contains(id)) continue;
      const auto& [word, tokens] = expansions_.at(id);
      absl::StrReplaceAll({{word, tokens}}, &text);
    }
    return text;
  }

  int64_t length() const { return length_; }
  int64_t largest_id() const { return largest_id_; }

 private:
  // The padding token is matched whole like the others, so where it is "!", as in SDXL's second
  // tokenizer, every "!" in a prompt becomes padding.
  int64_t AddSpecial(AddedToken token) {
    token.id = byte_pairs_.IdOf(token.content);
    Add(token);
    return token.id;
  }

  void Add(AddedToken token) {
    if (token.normalized) token.content = Normalize(token.content);
    (token.normalized ? normalized_tokens_ : raw_tokens_).Add(token);
    largest_id_ = std::max(largest_id_, token.id);
  }

  void ListMultiVectorWords(const std::vector<AddedToken>& added) {
    std::set<std::string> contents;
    for (const AddedToken& token : added) contents.insert(token.content);
    for (const AddedToken& token : added) {
      // diffusers looks a token up as the tokenizer saw it in the text.
      const std::string word = token.normalized ? Normalize(token.content) : token.content;
      std::string tokens = word;
      for (int i = 1; contents.contains(absl::StrCat(word, "_", i)); ++i)
        absl::StrAppend(&tokens, " ", word, "_", i);
      if (contents.contains(word) && tokens != word) expansions_[token.id] = {word, tokens};
    }
  }

  // Appends the ids of the tokens that are matched whole, and hands `between` the rest, normalized.
  void Split(std::string_view text, std::vector<int64_t>& ids,
             const std::function<void(std::string_view)>& between) const {
    raw_tokens_.Split(text, ids, [&](std::string_view raw) {
      normalized_tokens_.Split(Normalize(raw), ids, between);
    });
  }

  void EncodeWords(const UnicodeString& text, std::vector<int64_t>& ids) const {
    UErrorCode status = U_ZERO_ERROR;
    const std::unique_ptr<icu::RegexMatcher> words(word_->matcher(text, status));
    Check(status);
    while (words->find(status) != 0) {
      std::string word;
      byte_pairs_.Encode(words->group(status).toUTF8String(word), ids);
    }
    Check(status);
  }

  BytePairs byte_pairs_;
  std::unique_ptr<icu::RegexPattern> word_;
  TokenMatcher raw_tokens_;
  TokenMatcher normalized_tokens_;
  // By a word's first id: the word, and all its tokens.
  std::map<int64_t, std::pair<std::string, std::string>> expansions_;
  int64_t length_ = 0;
  int64_t largest_id_ = 0;
  int64_t start_id_ = 0;
  int64_t end_id_ = 0;
  int64_t pad_id_ = 0;
};

ClipTokenizer::ClipTokenizer(const std::filesystem::path& folder, bool is_slow)
    : impl_(std::make_unique<Impl>(folder, is_slow)) {}
ClipTokenizer::~ClipTokenizer() = default;

std::vector<int64_t> ClipTokenizer::Tokenize(const std::string& text) const {
  return impl_->Tokenize(text);
}
ClipTokenizer::Tokens ClipTokenizer::Frame(const std::vector<int64_t>& text_ids) const {
  return impl_->Frame(text_ids);
}
std::string ClipTokenizer::ExpandMultiVectorWords(const std::string& text) const {
  return impl_->ExpandMultiVectorWords(text);
}
int64_t ClipTokenizer::length() const { return impl_->length(); }
int64_t ClipTokenizer::largest_id() const { return impl_->largest_id(); }

}  // namespace tessera::models
