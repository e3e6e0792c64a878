#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

namespace tessera::models {

// CLIP's byte-pair tokenizer. It gives the ids that Hugging Face's CLIPTokenizerFast gives.
class ClipTokenizer {
 public:
  struct Tokens {
    // The start token, the text, the end token and padding: always length() ids.
    std::vector<int64_t> ids;
    // Of the first end token, whose state stands for the whole text.
    int64_t end_position = 0;
    // How many of the text's tokens did not fit.
    int64_t cut = 0;
  };

  // Reads vocab.json and merges.txt, or else tokenizer.json, with the configuration beside them,
  // which tokenizer.json can do without. Throws ModelError.
  explicit ClipTokenizer(const std::filesystem::path& folder);
  ~ClipTokenizer();

  // `text` is UTF-8.
  Tokens Encode(const std::string& text) const;

  int64_t length() const;
  int64_t largest_id() const;

 private:
  class Impl;
  std::unique_ptr<const Impl> impl_;
};

}  // namespace tessera::models
