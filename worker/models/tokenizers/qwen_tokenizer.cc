#include "worker/models/tokenizers/qwen_tokenizer.h"

#include <algorithm>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <unicode/normalizer2.h>
#include <unicode/uchar.h>

#include "worker/models/tokenizers/code_points.h"
#include "worker/weights/input_file.h"
#include "worker/weights/model_error.h"

namespace tessera::models {
namespace {

// Finds the first word of a text that is not empty, as Qwen's regular expression does. Scanned by
// hand, since a regular expression's stack grows with a run of white space.
class QwenWord {
 public:
  static size_t SizeIn(std::string_view text) {
    const QwenWord word(text);
    for (const auto rule :
         {&QwenWord::Contraction, &QwenWord::Letters, &QwenWord::Digit, &QwenWord::Punctuation}) {
      if (const size_t size = (word.*rule)(); size > 0) return size;
    }
    return word.WhiteSpace();
  }

 private:
  enum class Kind : uint8_t { kLetter, kNumber, kLineBreak, kSpace, kOther };

  explicit QwenWord(std::string_view text) : text_(text), first_(Next(second_)) {}

  Kind Next(size_t& position) const {
    const UChar32 character = NextCodePoint(text_, position);
    const uint32_t category = U_GET_GC_MASK(character);
    if ((category & U_GC_L_MASK) != 0) return Kind::kLetter;
    if ((category & U_GC_N_MASK) != 0) return Kind::kNumber;
    if (character == '\r' || character == '\n') return Kind::kLineBreak;
    return u_isUWhiteSpace(character) != 0 ? Kind::kSpace : Kind::kOther;
  }

  size_t EndOfRun(size_t position, Kind kind) const {
    for (size_t next = position; next < text_.size() && Next(next) == kind;) position = next;
    return position;
  }

  // Each rule returns where its word ends, or 0 if it does not apply.

  size_t Contraction() const {
    for (const std::string_view ending : {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"}) {
      size_t end = 0;
      const auto comes_next = [&](char letter) {
        return end < text_.size() &&
               u_foldCase(NextCodePoint(text_, end), U_FOLD_CASE_DEFAULT) == letter;
      };
      if (std::ranges::all_of(ending, comes_next)) return end;
    }
    return 0;
  }

  // With any one character before them but a digit or a line break.
  size_t Letters() const {
    if (first_ == Kind::kNumber || first_ == Kind::kLineBreak) return 0;
    const size_t end = EndOfRun(second_, Kind::kLetter);
    return first_ == Kind::kLetter || end > second_ ? end : 0;
  }

  size_t Digit() const { return first_ == Kind::kNumber ? second_ : 0; }

  // With a space before it, and the line breaks after it.
  size_t Punctuation() const {
    const size_t start = text_.front() == ' ' ? 1 : 0;
    const size_t end = EndOfRun(start, Kind::kOther);
    return end > start ? EndOfRun(end, Kind::kLineBreak) : 0;
  }

  // Up to its last line break. Without one it leaves its last character to what follows, unless
  // that is all of it.
  size_t WhiteSpace() const {
    size_t after_break = 0;
    size_t last = 0;
    size_t end = 0;
    for (size_t next = 0; next < text_.size(); end = next) {
      const Kind kind = Next(next);
      if (kind != Kind::kLineBreak && kind != Kind::kSpace) break;
      if (kind == Kind::kLineBreak) after_break = next;
      last = end;
    }
    if (after_break > 0) return after_break;
    return end < text_.size() && last > 0 ? last : end;
  }

  std::string_view text_;
  size_t second_ = 0;  // Where the second character starts.
  Kind first_;
};

std::string ComposedForQwen(std::string_view text) {
  UErrorCode status = U_ZERO_ERROR;
  const icu::Normalizer2* nfc = icu::Normalizer2::getNFCInstance(status);
  TORCH_CHECK(U_SUCCESS(status), "ICU has no NFC: ", u_errorName(status));
  std::string composed;
  return nfc->normalize(icu::UnicodeString::fromUTF8(text), status).toUTF8String(composed);
}

// Other ChatML templates, such as Qwen2.5's, add a system prompt or a thought of their own. A
// folder without any template is taken to have Qwen3's.
void RequireQwen3Template(const std::filesystem::path& folder, const weights::Config& config) {
  const std::filesystem::path file = folder / "chat_template.jinja";
  const bool has_file = weights::IsListed(file);
  if (!has_file && !config.Has("chat_template")) return;
  const std::string text =
      has_file ? weights::ReadWhole(file) : config.Get<std::string>("chat_template");
  for (const char* mark : {"<|im_start|>", "enable_thinking"}) {
    if (absl::StrContains(text, mark)) continue;
    throw weights::ModelError(
        has_file ? file : folder / "tokenizer_config.json",
        absl::StrCat("its chat template lacks ", mark,
                     ", and so is not Qwen3's, the only one that is implemented: use the tokenizer "
                     "that the model was published with"));
  }
}

}  // namespace

QwenTokenizer::QwenTokenizer(const std::filesystem::path& folder)
    : byte_pairs_(folder, /*word_end=*/"") {
  const TokenizerFiles files(folder);
  files.config().RequireIfPresent({{"add_bos_token", "false"},
                                   {"add_prefix_space", "false"},
                                   {"padding_side", R"("right")"},
                                   {"truncation_side", R"("right")"}});
  RequireQwen3Template(folder, files.config());
  const auto add = [&](const AddedToken& token) {
    (token.normalized ? normalized_tokens_ : raw_tokens_).Add(token);
  };
  for (const AddedToken& token : files.Added()) add(token);

  const auto add_special = [&](AddedToken token) {
    for (const TokenMatcher* matcher : {&raw_tokens_, &normalized_tokens_}) {
      if (const AddedToken* added = matcher->Find(token.content)) return added->id;
    }
    token.id = byte_pairs_.IdOf(token.content);
    add(token);
    return token.id;
  };
  pad_token_ = add_special(files.Special("pad_token", "<|endoftext|>"));
  for (const char* content : {"<|im_start|>", "<|im_end|>"}) add_special({.content = content});
}

int64_t QwenTokenizer::largest_id() const {
  return std::max(
      {byte_pairs_.largest_id(), raw_tokens_.largest_id(), normalized_tokens_.largest_id()});
}

QwenTokenizer::Encoded QwenTokenizer::EncodeChat(const std::string& prompt, bool thinking,
                                                 int64_t max_tokens) const {
  const std::string chat =
      absl::StrCat("<|im_start|>user\n", prompt, "<|im_end|>\n<|im_start|>assistant\n",
                   thinking ? "" : "<think>\n\n</think>\n\n");
  Encoded encoded;
  std::vector<int64_t>& ids = encoded.ids;
  raw_tokens_.Split(chat, ids, [&](std::string_view rest) {
    normalized_tokens_.Split(ComposedForQwen(rest), ids,
                             [&](std::string_view words) { EncodeWords(words, ids); });
  });
  encoded.cut = std::max<int64_t>(0, std::ssize(ids) - max_tokens);
  ids.resize(ids.size() - encoded.cut);
  return encoded;
}

void QwenTokenizer::EncodeWords(std::string_view text, std::vector<int64_t>& ids) const {
  while (!text.empty()) {
    const size_t size = QwenWord::SizeIn(text);
    byte_pairs_.Encode(std::string(text.substr(0, size)), ids);
    text.remove_prefix(size);
  }
}

}  // namespace tessera::models
