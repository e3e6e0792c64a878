#include "worker/models/tokenizers/gpt2_tokenizer.h"

#include <algorithm>

#include <unicode/uchar.h>

#include "worker/models/tokenizers/code_points.h"

namespace tessera::models {
namespace {

enum class CharacterKind : uint8_t { kLetter, kNumber, kWhiteSpace, kOther };

CharacterKind NextKind(std::string_view text, size_t& position) {
  const UChar32 character = NextCodePoint(text, position);
  const uint32_t category = U_GET_GC_MASK(character);
  if ((category & U_GC_L_MASK) != 0) return CharacterKind::kLetter;
  if ((category & U_GC_N_MASK) != 0) return CharacterKind::kNumber;
  return u_isUWhiteSpace(character) != 0 ? CharacterKind::kWhiteSpace : CharacterKind::kOther;
}

// A word is the ending of a contraction, or a run of one kind of character with the space before
// it. Scanned by hand, since a regular expression's stack grows with a run of white space.
size_t FirstWordSize(std::string_view text) {
  for (const std::string_view ending : {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"}) {
    if (text.starts_with(ending)) return ending.size();
  }
  size_t last = text.size() > 1 && text.front() == ' ' ? 1 : 0;  // Where the last character starts.
  size_t end = last;
  const CharacterKind kind = NextKind(text, end);
  for (size_t next = end; next < text.size(); end = next) {
    if (NextKind(text, next) != kind) {
      // White space leaves its last character to what follows, unless that is all of it.
      return kind == CharacterKind::kWhiteSpace && last > 0 ? last : end;
    }
    last = end;
  }
  return end;
}

void RefuseOtherByteLevelTokenizers(const TokenizerFiles& files) {
  files.config().RequireIfPresent({{"add_bos_token", "false"}});
  const weights::Config& whole = files.tokenizer_json();
  whole.RequireIfPresent({{"normalizer", "null"}});
  if (whole.Has("pre_tokenizer")) {
    whole.Child("pre_tokenizer")
        .RequireIfPresent({{"type", R"("ByteLevel")"}, {"use_regex", "true"}});
  }
  if (whole.Has("post_processor")) {
    const weights::Config last_step = whole.Child("post_processor");
    last_step.Choice("type", {"ByteLevel", "TemplateProcessing"});
    last_step.RequireIfPresent({{"special_tokens", "{}"}});
  }
}

}  // namespace

Gpt2Tokenizer::Gpt2Tokenizer(const std::filesystem::path& folder)
    : byte_pairs_(folder, /*word_end=*/""),
      bytes_(byte_pairs_.BytesOfTokens()),
      largest_id_(byte_pairs_.largest_id()) {
  const TokenizerFiles files(folder);
  RefuseOtherByteLevelTokenizers(files);
  adds_prefix_space_ = files.config().Get("add_prefix_space", false);
  for (const AddedToken& token : files.Added()) Add(token);

  const auto add_special = [&](const std::string& key, const std::string& fallback) {
    AddedToken token = files.Special(key, fallback);
    for (const TokenMatcher* matcher : {&raw_tokens_, &normalized_tokens_}) {
      if (const AddedToken* added = matcher->Find(token.content)) return added->id;
    }
    token.id = byte_pairs_.IdOf(token.content);
    Add(token);
    return token.id;
  };
  end_token_ = add_special("eos_token", "<|endoftext|>");
  const std::string end = BytesOf(end_token_);
  for (const char* key : {"bos_token", "unk_token", "pad_token"}) add_special(key, end);
}

void Gpt2Tokenizer::Add(const AddedToken& token) {
  (token.normalized ? normalized_tokens_ : raw_tokens_).Add(token);
  bytes_[token.id] = token.content;
  largest_id_ = std::max(largest_id_, token.id);
}

std::vector<int64_t> Gpt2Tokenizer::Encode(const std::string& utf8) const {
  std::vector<int64_t> ids;
  raw_tokens_.Split(utf8, ids, [&](std::string_view rest) {
    normalized_tokens_.Split(rest, ids, [&](std::string_view words) {
      if (adds_prefix_space_ && words.front() != ' ') {
        EncodeWords(" " + std::string(words), ids);
      } else {
        EncodeWords(words, ids);
      }
    });
  });
  return ids;
}

void Gpt2Tokenizer::EncodeWords(std::string_view text, std::vector<int64_t>& ids) const {
  while (!text.empty()) {
    const size_t size = FirstWordSize(text);
    byte_pairs_.Encode(std::string(text.substr(0, size)), ids);
    text.remove_prefix(size);
  }
}

const std::string& Gpt2Tokenizer::BytesOf(int64_t id) const {
  static const std::string kNone;
  const auto entry = bytes_.find(id);
  return entry == bytes_.end() ? kNone : entry->second;
}

}  // namespace tessera::models
