// What Hugging Face's tokenizers have in common: tokens that are matched whole, and the files that
// list them.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "worker/weights/config.h"

namespace tessera::models {

struct AddedToken {
  std::string content;
  int64_t id = 0;
  bool normalized = false;    // Is looked for in the normalized text.
  bool strips_left = false;   // Takes the white space before it.
  bool strips_right = false;  // And after it.
};

// The JSON files beside a vocabulary. One that is not there counts as empty. Throws ModelError.
class TokenizerFiles {
 public:
  explicit TokenizerFiles(const std::filesystem::path& folder, bool read_tokenizer_json = true);

  const weights::Config& config() const { return config_; }
  const weights::Config& tokenizer_json() const { return tokenizer_json_; }

  // The token that a key such as "eos_token" names, without its id.
  AddedToken Special(const std::string& key, const std::string& fallback) const;
  // Of two with the same content, the later one holds.
  std::vector<AddedToken> Added() const;

 private:
  std::filesystem::path folder_;
  weights::Config config_;
  weights::Config special_tokens_;
  weights::Config tokenizer_json_;
};

// Finds added tokens in a text: the leftmost first, and the longest of those.
class TokenMatcher {
 public:
  // Replaces a token with the same content, which is not empty.
  void Add(const AddedToken& token);
  // Null if there is none.
  const AddedToken* Find(std::string_view content) const;

  // Appends the id of each token in `text`, and hands `between` each stretch that is left.
  void Split(std::string_view text, std::vector<int64_t>& ids,
             const std::function<void(std::string_view)>& between) const;

  int64_t largest_id() const { return largest_id_; }

 private:
  const AddedToken* AtStartOf(std::string_view text) const;

  std::array<std::vector<AddedToken>, 256> by_first_byte_;  // The longest first.
  int64_t largest_id_ = 0;
};

}  // namespace tessera::models
