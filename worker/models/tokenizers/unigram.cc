#include "worker/models/tokenizers/unigram.h"

#include <algorithm>
#include <limits>

#include <unicode/uchar.h>

#include "worker/models/tokenizers/code_points.h"

namespace tessera::models {

Unigram::Unigram(const std::vector<std::pair<std::string, double>>& vocabulary, int64_t unknown_id)
    : unknown_id_(unknown_id) {
  constexpr double kUnknownPenalty = 10;
  for (const auto& [piece, score] : vocabulary) {
    ids_[piece] = size();
    scores_.push_back(score);
    longest_ = std::max(longest_, piece.size());
    unknown_score_ = std::min(unknown_score_, score - kUnknownPenalty);
  }
}

int64_t Unigram::IdOf(const std::string& piece) const {
  const auto found = ids_.find(piece);
  return found == ids_.end() ? unknown_id_ : found->second;
}

void Unigram::Encode(std::string_view normalized, std::vector<int64_t>& ids) const {
  std::string word;
  for (size_t position = 0; position < normalized.size();) {
    const size_t start = position;
    const UChar32 character = NextCodePoint(normalized, position);
    const bool is_space = character == U'▁' || u_isUWhiteSpace(character) != 0;
    if (!is_space) word += normalized.substr(start, position - start);
    if (word.empty() || (!is_space && position < normalized.size())) continue;
    EncodeWord("▁" + std::exchange(word, ""), ids);
  }
}

void Unigram::EncodeWord(const std::string& word, std::vector<int64_t>& ids) const {
  // For each byte offset, the last piece of the best path that ends there.
  struct Path {
    double score = -std::numeric_limits<double>::infinity();
    size_t start = 0;
    int64_t id = 0;
  };
  std::vector<Path> best(word.size() + 1);
  best[0].score = 0;
  for (size_t start = 0, next = 0; start < word.size(); start = next) {
    NextCodePoint(word, next);
    const auto extend = [&](size_t end, int64_t id, double score) {
      if (best[start].score + score > best[end].score)
        best[end] = {best[start].score + score, start, id};
    };
    extend(next, unknown_id_, unknown_score_);
    for (size_t end = next; end <= std::min(word.size(), start + longest_); ++end) {
      const auto found = ids_.find(word.substr(start, end - start));
      if (found != ids_.end()) extend(end, found->second, scores_[found->second]);
    }
  }
  std::vector<int64_t> backwards;
  for (size_t end = word.size(); end > 0; end = best[end].start) {
    if (best[end].id != unknown_id_ || backwards.empty() || backwards.back() != unknown_id_)
      backwards.push_back(best[end].id);
  }
  ids.insert(ids.end(), backwards.rbegin(), backwards.rend());
}

}  // namespace tessera::models
