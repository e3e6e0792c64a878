#include "common/base/plain_text.h"

#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>
#include <unicode/uchar.h>
#include <unicode/ucnv.h>
#include <unicode/unistr.h>

namespace tessera {
namespace {

constexpr size_t kMostPlainTextBytes = size_t{512} << 20;  // ICU counts in 32 bits.

// What word processors save by default, by its first bytes.
constexpr std::pair<std::string_view, const char*> kDocuments[] = {
    {"{\\rtf", "an RTF document"},
    {"PK\3\4", "a zipped document, such as Word's or Excel's"},
    {"\xD0\xCF\x11\xE0", "a Word or Excel document"},
    {"%PDF-", "a PDF document"}};

}  // namespace

absl::StatusOr<std::string> DecodePlainText(std::string_view bytes) {
  const auto refuse = [](const auto&... reason) {
    return absl::InvalidArgumentError(absl::StrCat(reason...));
  };
  if (bytes.size() > kMostPlainTextBytes) {
    return refuse("is larger than the limit of ", kMostPlainTextBytes >> 20, " MiB");
  }
  for (const auto& [signature, kind] : kDocuments) {
    if (bytes.starts_with(signature)) return refuse("is ", kind, "; save it as plain text");
  }
  const auto size = static_cast<int32_t>(bytes.size());
  UErrorCode status = U_ZERO_ERROR;
  const char* marked = ucnv_detectUnicodeSignature(bytes.data(), size, nullptr, &status);
  // What cannot be decoded becomes U+FFFD.
  const icu::UnicodeString text(bytes.data(), size, marked != nullptr ? marked : "UTF-8");

  int line = 1;
  for (int32_t i = 0; i < text.length(); ++i) {
    const char16_t unit = text[i];
    if (unit == u'\n' || (unit == u'\r' && text[i + 1] != u'\n')) ++line;
    if (unit == u'\uFFFD')
      return refuse("line ", line, " is not UTF-8 text; save the file as that");
    if (unit < ' ' && u_isUWhiteSpace(unit) == 0) {
      return refuse("line ", line, " holds the control character ",
                    absl::StrFormat("U+%04X", int{unit}), "; save the file as plain text in UTF-8");
    }
  }
  std::string utf8;
  return absl::StrReplaceAll(absl::StripPrefix(text.toUTF8String(utf8), "\uFEFF"),
                             {{"\r\n", "\n"}, {"\r", "\n"}});
}

}  // namespace tessera
