#include "worker/models/tokenizers/byte_pairs.h"

#include <algorithm>
#include <functional>
#include <queue>

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <unicode/unistr.h>

#include "worker/models/tokenizers/code_points.h"
#include "worker/weights/input_file.h"
#include "worker/weights/model_error.h"

namespace tessera::models {

using weights::ModelError;

namespace {

// A vocabulary spells a byte as itself if Latin-1 prints it, and the others from U+0100 on.
constexpr std::array<UChar32, 256> kByteSpellings = [] {
  std::array<UChar32, 256> spellings{};
  UChar32 next_stand_in = 0x100;
  for (int byte = 0; byte < 256; ++byte) {
    const bool prints = (byte >= '!' && byte <= '~') || (byte >= 0xA1 && byte != 0xAD);
    spellings[byte] = prints ? byte : next_stand_in++;
  }
  return spellings;
}();

std::string BytesSpelledBy(const std::string& token) {
  std::string bytes;
  for (size_t position = 0; position < token.size();) {
    const auto* spelling =
        std::find(kByteSpellings.begin(), kByteSpellings.end(), NextCodePoint(token, position));
    if (spelling == kByteSpellings.end()) return token;
    bytes += static_cast<char>(spelling - kByteSpellings.begin());
  }
  return bytes;
}

}  // namespace

bool HasOnlyTokenizerJson(const std::filesystem::path& folder) {
  return weights::IsListed(folder / "tokenizer.json") &&
         !(weights::IsListed(folder / "vocab.json") && weights::IsListed(folder / "merges.txt"));
}

std::string TokenOfByte(uint8_t byte) {
  std::string token;
  return icu::UnicodeString(kByteSpellings[byte]).toUTF8String(token);
}

BytePairs::BytePairs(const std::filesystem::path& folder, const std::string& word_end) {
  if (HasOnlyTokenizerJson(folder)) {
    vocabulary_file_ = folder / "tokenizer.json";
    ReadTokenizerJson(word_end);
  } else {
    vocabulary_file_ = folder / "vocab.json";
    ReadVocabulary(weights::Config::Read(vocabulary_file_), word_end);
    ReadMerges(folder / "merges.txt");
  }
}

void BytePairs::ReadVocabulary(const weights::Config& vocabulary, const std::string& word_end) {
  for (const std::string& token : vocabulary.Keys()) {
    const auto id = vocabulary.Get<int64_t>(token);
    if (id < 0) vocabulary.Refuse(token, "must not be negative");
    ids_[token] = id;
    largest_id_ = std::max(largest_id_, id);
  }
  for (int byte = 0; byte < 256; ++byte) {
    const std::string symbol = TokenOfByte(byte);
    inner_byte_ids_[byte] = IdOf(symbol);
    last_byte_ids_[byte] = IdOf(symbol + word_end);
  }
}

void BytePairs::ReadMerges(const std::filesystem::path& file) {
  const std::string text = weights::ReadWhole(file);
  size_t line_number = 0;
  for (const absl::string_view line : absl::StrSplit(absl::StripPrefix(text, "\uFEFF"), '\n')) {
    ++line_number;
    const std::vector<std::string> pair =
        absl::StrSplit(line, absl::ByAnyChar(" \t\r"), absl::SkipEmpty());
    if (pair.empty() || absl::StartsWith(line, "#version")) continue;
    if (!AddMerge(pair, line_number)) {
      throw ModelError(file, absl::StrCat("line ", line_number,
                                          " is not two tokens that join to one of vocab.json"));
    }
  }
}

void BytePairs::ReadTokenizerJson(const std::string& word_end) {
  const weights::Config model = weights::Config::Read(vocabulary_file_).Child("model");
  model.RequireIfPresent({{"type", R"("BPE")"},
                          {"continuing_subword_prefix", R"("")"},
                          {"dropout", "0"},
                          {"ignore_merges", "false"}});
  model.Choice("end_of_word_suffix", {word_end});
  ReadVocabulary(model.Child("vocab"), word_end);
  size_t rank = 0;
  for (const std::vector<std::string>& pair : model.WordLists("merges")) {
    if (!AddMerge(pair, ++rank)) {
      throw ModelError(
          vocabulary_file_,
          absl::StrCat("merge ", rank, " is not two tokens that join to one of vocab"));
    }
  }
}

bool BytePairs::AddMerge(const std::vector<std::string>& pair, size_t rank) {
  if (pair.size() != 2 || !ids_.contains(pair[0] + pair[1])) return false;
  merges_[{IdOf(pair[0]), IdOf(pair[1])}] = {rank, IdOf(pair[0] + pair[1])};
  return true;
}

int64_t BytePairs::IdOf(const std::string& token) const {
  const auto entry = ids_.find(token);
  if (entry == ids_.end()) {
    throw ModelError(vocabulary_file_,
                     absl::StrCat("lacks the token \"", absl::Utf8SafeCEscape(token), "\""));
  }
  return entry->second;
}

absl::flat_hash_map<int64_t, std::string> BytePairs::BytesOfTokens() const {
  absl::flat_hash_map<int64_t, std::string> bytes(ids_.size());
  for (const auto& [token, id] : ids_) bytes[id] = BytesSpelledBy(token);
  return bytes;
}

void BytePairs::Encode(const std::string& word, std::vector<int64_t>& ids) const {
  // A doubly linked list. A symbol that has been merged into its left neighbour has no id.
  constexpr int64_t kNoId = -1;
  struct Symbol {
    int64_t id;
    int previous;
    int next;
  };
  const int end = static_cast<int>(word.size());
  std::vector<Symbol> symbols;
  for (int i = 0; i < end; ++i) {
    const auto& byte_ids = i + 1 == end ? last_byte_ids_ : inner_byte_ids_;
    symbols.push_back({byte_ids[static_cast<uint8_t>(word[i])], i - 1, i + 1});
  }
  const auto merge_at = [&](int left) -> const Merge* {
    if (left < 0 || symbols[left].next == end) return nullptr;
    const auto merge = merges_.find(std::pair(symbols[left].id, symbols[symbols[left].next].id));
    return merge == merges_.end() ? nullptr : &merge->second;
  };

  using Candidate = std::pair<size_t, int>;  // The lowest rank goes first, then the leftmost.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto consider = [&](int left) {
    if (const Merge* merge = merge_at(left)) candidates.emplace(merge->rank, left);
  };
  for (int i = 0; i < end; ++i) consider(i);
  while (!candidates.empty()) {
    const auto [rank, left] = candidates.top();
    candidates.pop();
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;  // An earlier merge took a symbol.
    Symbol& right = symbols[symbols[left].next];
    symbols[left].id = merge->result;
    symbols[left].next = right.next;
    if (right.next != end) symbols[right.next].previous = left;
    right.id = kNoId;
    consider(symbols[left].previous);
    consider(left);
  }
  for (int i = 0; i != end; i = symbols[i].next) ids.push_back(symbols[i].id);
}

}  // namespace tessera::models
