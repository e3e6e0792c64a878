#include "common/text.h"

#include <algorithm>

#include <absl/strings/ascii.h>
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

}  // namespace tessera
