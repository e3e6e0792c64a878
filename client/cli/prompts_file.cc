#include "client/cli/prompts_file.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <unicode/uchar.h>
#include <unicode/ucnv.h>
#include <unicode/unistr.h>

#include "common/files.h"

namespace tessera::cli {
namespace {

constexpr size_t kMaxPromptsFileBytes = size_t{16} << 20;
// With Unicode's line and paragraph separators, which macOS editors can type.
constexpr std::u16string_view kLineEnds = u"\n\r\u2028\u2029";

// What word processors save by default, by its first bytes.
constexpr std::pair<std::string_view, const char*> kDocuments[] = {
    {"{\\rtf", "an RTF document"},
    {"PK\3\4", "a zipped document, such as Word's or Excel's"},
    {"\xD0\xCF\x11\xE0", "a Word or Excel document"},
    {"%PDF-", "a PDF document"}};

// What cannot be decoded becomes U+FFFD.
icu::UnicodeString DecodeText(const std::string& bytes) {
  const auto size = static_cast<int32_t>(bytes.size());
  UErrorCode status = U_ZERO_ERROR;
  const char* marked = ucnv_detectUnicodeSignature(bytes.data(), size, nullptr, &status);
  return {bytes.data(), size, marked != nullptr ? marked : "UTF-8"};
}

// Files that were joined have byte order marks within.
bool IsBlank(char16_t unit) { return u_isUWhiteSpace(unit) != 0 || unit == u'\uFEFF'; }

bool IsControl(char16_t unit) { return unit < ' ' && !IsBlank(unit); }

std::string TrimmedUtf8(std::u16string_view line) {
  while (!line.empty() && IsBlank(line.front())) line.remove_prefix(1);
  while (!line.empty() && IsBlank(line.back())) line.remove_suffix(1);
  std::string text;
  return icu::UnicodeString(line.data(), static_cast<int32_t>(line.size())).toUTF8String(text);
}

}  // namespace

absl::StatusOr<std::vector<Prompt>> ReadPrompts(const std::string& file) {
  const auto refuse = [&](const auto&... reason) {
    return absl::InvalidArgumentError(absl::StrCat(file, ": ", reason...));
  };
  const absl::StatusOr<std::string> bytes = ReadBytes(file, kMaxPromptsFileBytes);
  if (!bytes.ok()) return bytes.status();
  if (bytes->empty()) return refuse("is empty");
  for (const auto& [signature, kind] : kDocuments) {
    if (bytes->starts_with(signature)) return refuse("is ", kind, "; save it as plain text");
  }

  const icu::UnicodeString text = DecodeText(*bytes);
  std::u16string_view rest(text.getBuffer(), text.length());
  std::vector<Prompt> prompts;
  for (int number = 1; !rest.empty(); ++number) {
    const std::u16string_view line = rest.substr(0, rest.find_first_of(kLineEnds));
    rest.remove_prefix(line.size());
    if (!rest.empty()) rest.remove_prefix(rest.starts_with(u"\r\n") ? 2 : 1);
    if (line.find(u'\uFFFD') != std::u16string_view::npos) {
      return refuse("line ", number, " is not UTF-8 text; save the file as that");
    }
    if (const auto control = std::ranges::find_if(line, IsControl); control != line.end()) {
      return refuse("line ", number, " holds the control character ",
                    absl::StrFormat("U+%04X", int{*control}),
                    "; save the file as plain text in UTF-8");
    }
    Prompt prompt = {number, TrimmedUtf8(line)};
    if (!prompt.text.empty()) prompts.push_back(std::move(prompt));
  }
  if (prompts.empty()) return refuse("holds no prompt");
  return prompts;
}

}  // namespace tessera::cli
