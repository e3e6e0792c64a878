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
    // How many of the text's tokens did not fit.
    int64_t cut = 0;
  };

  // Reads vocab.json and merges.txt, or else tokenizer.json, with the configuration beside them,
  // which tokenizer.json can do without. With `is_slow` and the first two, words that were added
  // to the vocabulary match only in their own case, as in CLIPTokenizer. Throws ModelError.
  explicit ClipTokenizer(const std::filesystem::path& folder, bool is_slow = false);
  ~ClipTokenizer();

  // `text` is UTF-8.
  Tokens Encode(const std::string& text) const { return Frame(Tokenize(text)); }
  // Its two halves: the ids of the text alone, however many, and those made up to length().
  std::vector<int64_t> Tokenize(const std::string& text) const;
  Tokens Frame(const std::vector<int64_t>& text_ids) const;
  // Textual inversion keeps a word of several vectors as the added tokens WORD, WORD_1, WORD_2 and
  // so on. Spells each such word out, as diffusers' maybe_convert_prompt does.
  std::string ExpandMultiVectorWords(const std::string& text) const;

  int64_t length() const;
  int64_t largest_id() const;

 private:
  class Impl;
  std::unique_ptr<const Impl> impl_;
};

}  // namespace tessera::models
