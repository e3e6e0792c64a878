#include "common/base/text.h"

#include <algorithm>
#include <numeric>

#include <absl/strings/ascii.h>
#include <unicode/normalizer2.h>
#include <unicode/unistr.h>

namespace tessera {
namespace {

// Two neighbours that changed places count as one edit.
size_t EditDistance(const std::string& a, const std::string& b) {
  std::vector<size_t> before(b.size() + 1), above(b.size() + 1), row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    before.swap(above);
    above.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] =
          std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + (a[i - 1] != b[j - 1] ? 1 : 0)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], before[j - 2] + 1);
    }
  }
  return row.back();
}

}  // namespace

std::string AsUtf8(const std::string& bytes) {
  std::string text;
  return icu::UnicodeString::fromUTF8(bytes).toUTF8String(text);
}

std::string OneLine(const std::string& bytes) {
  std::string text = AsUtf8(bytes);
  std::replace_if(text.begin(), text.end(), absl::ascii_iscntrl, ' ');
  return text;
}

std::string LooseName(const std::string& name) {
  // Sorting a run of accents takes time by the square of its length.
  constexpr size_t kLongestName = 1024;
  if (name.size() > kLongestName) return name;
  UErrorCode error = U_ZERO_ERROR;
  std::string loose;
  return icu::Normalizer2::getNFKCCasefoldInstance(error)
      ->normalize(icu::UnicodeString::fromUTF8(name), error)
      .toUTF8String(loose);
}

std::string DidYouMean(const std::string& given, const std::vector<std::string>& names) {
  const std::string typed = absl::AsciiStrToLower(given);
  size_t least = 1 + std::clamp<size_t>(typed.size() / 4, 1, 3);
  std::string nearest;
  for (const std::string& name : names) {
    if (std::max(name.size(), typed.size()) - std::min(name.size(), typed.size()) >= least)
      continue;
    const size_t slips = EditDistance(typed, absl::AsciiStrToLower(name));
    if (slips >= least) continue;
    least = slips;
    nearest = name;
  }
  return nearest.empty() ? "" : " (did you mean " + nearest + "?)";
}

}  // namespace tessera
