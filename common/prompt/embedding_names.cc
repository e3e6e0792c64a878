#include "common/prompt/embedding_names.h"

#include <string_view>

#include <unicode/normalizer2.h>
#include <unicode/uchar.h>
#include <unicode/unistr.h>

namespace tessera {
namespace {

icu::UnicodeString WithAccentsComposed(const std::string& text) {
  UErrorCode status = U_ZERO_ERROR;
  return icu::Normalizer2::getNFCInstance(status)->normalize(icu::UnicodeString::fromUTF8(text),
                                                             status);
}

// Unit by unit, so that every position stays.
std::u16string FoldedInPlace(const icu::UnicodeString& text) {
  std::u16string folded;
  for (int32_t i = 0; i < text.length(); ++i)
    folded += static_cast<char16_t>(u_foldCase(text.charAt(i), U_FOLD_CASE_DEFAULT));
  return folded;
}

}  // namespace

void EmbeddingNames::Add(const std::string& name) {
  by_folded_.emplace(FoldedInPlace(WithAccentsComposed(name)), name);
}

std::vector<EmbeddingNames::Piece> EmbeddingNames::Split(const std::string& text) const {
  if (by_folded_.empty()) return {{text}};
  const icu::UnicodeString composed = WithAccentsComposed(text);
  const std::u16string folded = FoldedInPlace(composed);
  const auto is_edge = [&](int32_t position) {
    return u_isalpha(composed.char32At(position - 1)) == 0 ||
           u_isalpha(composed.char32At(position)) == 0;
  };
  std::vector<Piece> pieces;
  int32_t taken = 0;
  for (int32_t first = 0; first < composed.length(); ++first) {
    if (first < taken || !is_edge(first)) continue;
    const std::string* longest = nullptr;
    int32_t longest_end = 0;
    for (int32_t end = first + 1; end <= composed.length(); ++end) {
      const auto start = std::u16string_view(folded).substr(first, end - first);
      const auto next = by_folded_.lower_bound(start);
      if (next == by_folded_.end() || !next->first.starts_with(start)) break;
      if (next->first != start || !is_edge(end)) continue;
      longest = &next->second;
      longest_end = end;
    }
    if (longest == nullptr) continue;
    pieces.push_back({.name = *longest});
    composed.tempSubStringBetween(taken, first).toUTF8String(pieces.back().text);
    taken = longest_end;
  }
  composed.tempSubString(taken).toUTF8String(pieces.emplace_back().text);
  return pieces;
}

}  // namespace tessera
