#include "client/cli/prompts_file.h"

#include <string_view>
#include <utility>

#include <absl/strings/str_cat.h>
#include <unicode/uchar.h>
#include <unicode/unistr.h>

#include "common/base/files.h"
#include "common/base/plain_text.h"

namespace tessera::cli {
namespace {

constexpr size_t kMaxPromptsFileBytes = size_t{16} << 20;
// With Unicode's line and paragraph separators, which macOS editors can type.
constexpr std::u16string_view kLineEnds = u"\n\u2028\u2029";

// Files that were joined have byte order marks within.
bool IsBlank(char16_t unit) { return u_isUWhiteSpace(unit) != 0 || unit == u'\uFEFF'; }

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
  const absl::StatusOr<std::string> plain = DecodePlainText(*bytes);
  if (!plain.ok()) return refuse(plain.status().message());

  const icu::UnicodeString text = icu::UnicodeString::fromUTF8(*plain);
  std::u16string_view rest(text.getBuffer(), text.length());
  std::vector<Prompt> prompts;
  for (int number = 1; !rest.empty(); ++number) {
    const std::u16string_view line = rest.substr(0, rest.find_first_of(kLineEnds));
    rest.remove_prefix(line.size());
    if (!rest.empty()) rest.remove_prefix(1);
    Prompt prompt = {number, TrimmedUtf8(line)};
    if (!prompt.text.empty()) prompts.push_back(std::move(prompt));
  }
  if (prompts.empty()) return refuse("holds no prompt");
  return prompts;
}

}  // namespace tessera::cli
