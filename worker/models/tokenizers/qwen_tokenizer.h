#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "worker/models/tokenizers/added_tokens.h"
#include "worker/models/tokenizers/byte_pairs.h"

namespace tessera::models {

// Qwen3's byte-level tokenizer and chat template. It gives the ids that transformers'
// Qwen2Tokenizer gives.
class QwenTokenizer {
 public:
  struct Encoded {
    std::vector<int64_t> ids;
    int64_t cut = 0;  // How many more there were.
  };

  // Reads vocab.json and merges.txt, or else tokenizer.json, with any configuration beside them.
  // The template is not run, so a folder with another is refused. Throws ModelError.
  explicit QwenTokenizer(const std::filesystem::path& folder);

  // The first `max_tokens` ids of a chat in which the user says `prompt` and the assistant is about
  // to answer, unpadded. Without `thinking` the answer starts with an empty thought. As in
  // diffusers, a special token in the prompt counts as one, and a cut takes the template's end.
  Encoded EncodeChat(const std::string& prompt, bool thinking, int64_t max_tokens) const;

  int64_t pad_token() const { return pad_token_; }
  int64_t largest_id() const;

 private:
  void EncodeWords(std::string_view text, std::vector<int64_t>& ids) const;

  BytePairs byte_pairs_;
  TokenMatcher raw_tokens_;
  TokenMatcher normalized_tokens_;
  int64_t pad_token_ = 0;
};

}  // namespace tessera::models
