#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "worker/weights/config.h"

namespace tessera::models {

// Whether a tokenizer's folder has tokenizer.json in place of vocab.json and merges.txt.
bool HasOnlyTokenizerJson(const std::filesystem::path& folder);

// The token of a single byte, as a vocabulary spells it.
std::string TokenOfByte(uint8_t byte);

// Byte-level byte-pair encoding of single words, from either form of a tokenizer's folder.
class BytePairs {
 public:
  // `word_end` is the suffix that marks a word's last symbol. Throws ModelError.
  BytePairs(const std::filesystem::path& folder, const std::string& word_end);

  // Appends the ids of a word that is not empty. Takes O(n log n) for n bytes.
  void Encode(const std::string& word, std::vector<int64_t>& ids) const;

  // Throws ModelError if the vocabulary lacks the token.
  int64_t IdOf(const std::string& token) const;
  bool Has(const std::string& token) const { return ids_.contains(token); }
  // The bytes that each id stands for. A token that is not spelled in bytes stands for itself.
  absl::flat_hash_map<int64_t, std::string> BytesOfTokens() const;
  int64_t largest_id() const { return largest_id_; }

 private:
  struct Merge {
    size_t rank;
    int64_t result;
  };

  void ReadVocabulary(const weights::Config& vocabulary, const std::string& word_end);
  void ReadMerges(const std::filesystem::path& file);
  void ReadTokenizerJson(const std::string& word_end);
  // False if `pair` is not two tokens that join to a third.
  bool AddMerge(const std::vector<std::string>& pair, size_t rank);

  std::filesystem::path vocabulary_file_;
  absl::flat_hash_map<std::string, int64_t> ids_;
  int64_t largest_id_ = 0;
  std::array<int64_t, 256> inner_byte_ids_{};
  std::array<int64_t, 256> last_byte_ids_{};
  absl::flat_hash_map<std::pair<int64_t, int64_t>, Merge> merges_;
};

}  // namespace tessera::models
