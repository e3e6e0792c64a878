#include "worker/models/clip_tokenizer.h"

#include <algorithm>
#include <functional>
#include <map>
#include <stdexcept>
#include <utility>

#include <absl/strings/numbers.h>
#include <unicode/locid.h>
#include <unicode/normalizer2.h>
#include <unicode/regex.h>
#include <unicode/uchar.h>

#include "worker/models/byte_pairs.h"
#include "worker/weights/config.h"
#include "worker/weights/mapped_file.h"

namespace tessera::models {
namespace {

using icu::UnicodeString;
using weights::Config;

void Check(UErrorCode status) {
  if (U_FAILURE(status) != 0) throw std::runtime_error(std::string("ICU: ") + u_errorName(status));
}

// NFC, then lower case. Letter by letter, as Hugging Face does it: a word's last sigma stays σ.
UnicodeString Normalize(const UnicodeString& text) {
  UErrorCode status = U_ZERO_ERROR;
  const icu::Normalizer2* nfc = icu::Normalizer2::getNFCInstance(status);
  Check(status);
  const UnicodeString composed = nfc->normalize(text, status);
  Check(status);
  UnicodeString lower;
  for (int32_t i = 0; i < composed.length(); i = composed.moveIndex32(i, 1)) {
    lower += UnicodeString(composed.char32At(i)).toLower(icu::Locale::getRoot());
  }
  return lower;
}

// Tokens that are matched whole before the text is split into words.
using WholeTokens = std::map<UnicodeString, int64_t>;

// Appends the id of each whole token in `text`, and hands what lies between them to `between`.
void SplitAt(const WholeTokens& tokens, const UnicodeString& text, std::vector<int64_t>& ids,
             const std::function<void(const UnicodeString&)>& between) {
  int32_t start = 0;
  for (int32_t position = 0; position < text.length();) {
    // From the back, a longer token comes before any that it starts with.
    const auto match = std::find_if(tokens.rbegin(), tokens.rend(), [&](const auto& token) {
      return text.compare(position, token.first.length(), token.first) == 0;
    });
    if (match == tokens.rend()) {
      ++position;
      continue;
    }
    between(text.tempSubStringBetween(start, position));
    ids.push_back(match->second);
    start = position += match->first.length();
  }
  between(text.tempSubString(start));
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
  explicit Impl(const std::filesystem::path& folder) : byte_pairs_(folder, "</w>") {
    const std::filesystem::path config_file = folder / "tokenizer_config.json";
    const bool has_only_json = HasOnlyTokenizerJson(folder);
    const Config empty = Config::Parse(config_file, "{}");
    const Config whole = has_only_json ? Config::Read(folder / "tokenizer.json") : empty;
    const Config config =
        has_only_json && !weights::IsListed(config_file) ? empty : Config::Read(config_file);
    config.RequireIfPresent({{"padding_side", R"("right")"}, {"truncation_side", R"("right")"}});
    length_ = config.Size("model_max_length", 77);
    if (length_ < 2) config.Refuse("model_max_length", "leaves no room for the start and end");
    largest_id_ = byte_pairs_.largest_id();
    ReadSpecialTokens(folder / "special_tokens_map.json", config, DefaultPadToken(whole));
    for (const Config& token : whole.Children("added_tokens")) {
      const auto id = token.Get<int64_t>("id");
      if (id < 0 || !AddDescribedToken(token, id)) whole.Refuse("added_tokens", "must list tokens");
    }
    if (config.Has("added_tokens_decoder")) ReadAddedTokens(config.Child("added_tokens_decoder"));

    UErrorCode status = U_ZERO_ERROR;
    word_.reset(icu::RegexPattern::compile(
        R"('(?:[stmd]|re|ve|ll)|\p{L}+|\p{N}|[^\p{White_Space}\p{L}\p{N}]+)", 0, status));
    Check(status);
  }

  Tokens Encode(const std::string& text) const {
    Tokens tokens = {.ids = {start_id_}};
    std::vector<int64_t>& ids = tokens.ids;
    SplitAt(raw_tokens_, UnicodeString::fromUTF8(text), ids, [&](const UnicodeString& raw) {
      SplitAt(normalized_tokens_, Normalize(raw), ids,
              [&](const UnicodeString& words) { EncodeWords(words, ids); });
    });
    tokens.cut = std::max<int64_t>(0, std::ssize(ids) + 1 - length_);
    ids.resize(ids.size() - tokens.cut);
    ids.push_back(end_id_);
    tokens.end_position = std::find(ids.begin(), ids.end(), end_id_) - ids.begin();
    ids.resize(length_, pad_id_);
    return tokens;
  }

  int64_t length() const { return length_; }
  int64_t largest_id() const { return largest_id_; }

 private:
  // The padding token is matched whole like the others, so where it is "!", as in SDXL's second
  // tokenizer, every "!" in a prompt becomes padding.
  void ReadSpecialTokens(const std::filesystem::path& map_file, const Config& config,
                         const std::string& default_pad) {
    const Config map = weights::IsListed(map_file) ? Config::Read(map_file) : config;
    const auto read = [&](const std::string& key, const std::string& fallback) {
      const Config& source = map.Has(key) ? map : config;
      const bool described = source.IsObject(key);
      const std::string token =
          described ? source.Child(key).Get<std::string>("content") : source.Get(key, fallback);
      if (token.empty()) source.Refuse(key, "is not a token");
      const int64_t id = byte_pairs_.IdOf(token);
      AddWholeToken(token, id, described && source.Child(key).Get("normalized", false));
      return id;
    };
    start_id_ = read("bos_token", "<|startoftext|>");
    end_id_ = read("eos_token", "<|endoftext|>");
    pad_id_ = read("pad_token", default_pad);
  }

  void ReadAddedTokens(const Config& added) {
    for (const std::string& key : added.Keys()) {
      uint32_t id = 0;
      if (!absl::SimpleAtoi(key, &id) || !AddDescribedToken(added.Child(key), id)) {
        added.Refuse(key, "is not a token");
      }
    }
  }

  // False if the token is empty.
  bool AddDescribedToken(const Config& token, int64_t id) {
    token.RequireIfPresent({{"single_word", "false"}});
    const auto content = token.Get<std::string>("content");
    if (content.empty()) return false;
    AddWholeToken(content, id, token.Get("normalized", false));
    return true;
  }

  void AddWholeToken(const std::string& token, int64_t id, bool normalized) {
    const UnicodeString text = UnicodeString::fromUTF8(token);
    if (normalized) {
      normalized_tokens_[Normalize(text)] = id;
    } else {
      raw_tokens_[text] = id;
    }
    largest_id_ = std::max(largest_id_, id);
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
  WholeTokens raw_tokens_;
  WholeTokens normalized_tokens_;
  int64_t length_ = 0;
  int64_t largest_id_ = 0;
  int64_t start_id_ = 0;
  int64_t end_id_ = 0;
  int64_t pad_id_ = 0;
};

ClipTokenizer::ClipTokenizer(const std::filesystem::path& folder)
    : impl_(std::make_unique<Impl>(folder)) {}
ClipTokenizer::~ClipTokenizer() = default;

ClipTokenizer::Tokens ClipTokenizer::Encode(const std::string& text) const {
  return impl_->Encode(text);
}
int64_t ClipTokenizer::length() const { return impl_->length(); }
int64_t ClipTokenizer::largest_id() const { return impl_->largest_id(); }

}  // namespace tessera::models
