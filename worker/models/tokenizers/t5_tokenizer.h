#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "worker/models/tokenizers/added_tokens.h"
#include "worker/models/tokenizers/sentence_pieces.h"
#include "worker/models/tokenizers/unigram.h"

namespace tessera::models {

// T5's tokenizer, which gives the ids of transformers 5.
class T5Tokenizer {
 public:
  struct Tokens {
    std::vector<int64_t> ids;  // The text and the end token, not padded.
    int64_t cut = 0;           // How many tokens did not fit.
  };

  // Reads spiece.model, or else tokenizer.json, with any configuration beside it. Throws
  // ModelError.
  explicit T5Tokenizer(const std::filesystem::path& folder);

  // `most_tokens` counts the end token, so it is at least 1.
  Tokens Encode(const std::string& utf8, int64_t most_tokens) const;
  // Without the end token.
  int64_t Count(const std::string& utf8) const { return Encode(utf8, 1).cut; }

  // What diffusers pads with: "<pad>", which is 0 in every published T5.
  int64_t pad_token() const { return pad_token_; }
  int64_t largest_id() const;

 private:
  int64_t IdOf(const std::string& piece) const;

  std::shared_ptr<const SentencePieces> pieces_;
  Unigram unigram_;
  TokenMatcher added_tokens_;
  int64_t end_token_ = 0;
  int64_t pad_token_ = 0;
};

}  // namespace tessera::models
