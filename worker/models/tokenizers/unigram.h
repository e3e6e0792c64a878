#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace tessera::models {

// Cuts words into their likeliest pieces, as Hugging Face's tokenizers do. SentencePiece's own
// search differs: it cuts at fewer kinds of white space, and never takes a control piece.
class Unigram {
 public:
  Unigram() = default;
  // Each piece with its log probability, by id.
  Unigram(const std::vector<std::pair<std::string, double>>& vocabulary, int64_t unknown_id);

  // Words are parted by white space or "▁". A run of unknown characters is one token.
  void Encode(std::string_view normalized, std::vector<int64_t>& ids) const;

  // The unknown piece's, if there is no such piece.
  int64_t IdOf(const std::string& piece) const;
  int64_t size() const { return std::ssize(scores_); }

 private:
  void EncodeWord(const std::string& word, std::vector<int64_t>& ids) const;

  std::unordered_map<std::string, int64_t> ids_;
  std::vector<double> scores_;
  size_t longest_ = 0;  // In bytes.
  int64_t unknown_id_ = 0;
  double unknown_score_ = 0;
};

}  // namespace tessera::models
