#include "common/base/text.h"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <unicode/normalizer2.h>
#include <unicode/unistr.h>

namespace tessera {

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
  UErrorCode error = U_ZERO_ERROR;
  std::string loose;
  return icu::Normalizer2::getNFKCCasefoldInstance(error)
      ->normalize(icu::UnicodeString::fromUTF8(name), error)
      .toUTF8String(loose);
}

}  // namespace tessera
