#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "worker/models/tokenizers/added_tokens.h"
#include "worker/models/tokenizers/byte_pairs.h"

namespace tessera::models {

// GPT-2's byte-level tokenizer. It gives the ids that Hugging Face's GPT2TokenizerFast gives.
class Gpt2Tokenizer {
 public:
  // Reads vocab.json and merges.txt, or else tokenizer.json, with any configuration beside them.
  // Throws ModelError.
  explicit Gpt2Tokenizer(const std::filesystem::path& folder);

  // Adds no token of its own, so an empty text has no ids. Bytes that are not UTF-8 are kept. The
  // time is linear, but for the O(n log n) of each word.
  std::vector<int64_t> Encode(const std::string& utf8) const;

  // Raw bytes, perhaps part of a character. Empty for an id that the vocabulary lacks.
  const std::string& BytesOf(int64_t id) const;

  int64_t end_token() const { return end_token_; }
  int64_t largest_id() const { return largest_id_; }

 private:
  void Add(const AddedToken& token);
  void EncodeWords(std::string_view text, std::vector<int64_t>& ids) const;

  BytePairs byte_pairs_;
  absl::flat_hash_map<int64_t, std::string> bytes_;
  TokenMatcher raw_tokens_;
  TokenMatcher normalized_tokens_;  // Nothing is normalized, but these are looked for second.
  bool adds_prefix_space_ = false;
  int64_t end_token_ = 0;
  int64_t largest_id_ = 0;
};

}  // namespace tessera::models
