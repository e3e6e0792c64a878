#include "client/cli/prompts_file.h"

#include <algorithm>
#include <filesystem>
#include <string_view>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <unicode/uchar.h>
#include <unicode/unistr.h>

#include "common/base/files.h"
#include "common/base/plain_text.h"

namespace tessera::cli {
namespace {

constexpr size_t kMaxPromptsFileBytes = size_t{16} << 20;
// With Unicode's line and paragraph separators, which macOS editors can type.
constexpr std::u16string_view kLineEnds = u"\n\u2028\u2029";
constexpr std::u16string_view kJsonLineEnds = u"\n";  // A JSON string may hold the others.

// Files that were joined have byte order marks within.
bool IsBlank(char16_t unit) { return u_isUWhiteSpace(unit) != 0 || unit == u'\uFEFF'; }

std::string TrimmedUtf8(std::u16string_view line) {
  while (!line.empty() && IsBlank(line.front())) line.remove_prefix(1);
  while (!line.empty() && IsBlank(line.back())) line.remove_suffix(1);
  std::string text;
  return icu::UnicodeString(line.data(), static_cast<int32_t>(line.size())).toUTF8String(text);
}

std::vector<Prompt> LinesOf(const icu::UnicodeString& text, std::u16string_view ends) {
  std::u16string_view rest(text.getBuffer(), text.length());
  std::vector<Prompt> lines;
  for (int number = 1; !rest.empty(); ++number) {
    const std::u16string_view line = rest.substr(0, rest.find_first_of(ends));
    rest.remove_prefix(line.size());
    if (!rest.empty()) rest.remove_prefix(1);
    Prompt prompt = {number, TrimmedUtf8(line)};
    if (!prompt.text.empty()) lines.push_back(std::move(prompt));
  }
  return lines;
}

// Also where it is not quite JSON, or is an array or spread over lines, so that it is refused and
// not painted.
bool LooksLikeSettings(const Prompt& line) {
  const std::string& text = line.text;
  if (!text.starts_with('{') && !text.starts_with("[{")) return text.starts_with("\"prompt\":");
  const std::string dense =
      absl::StrReplaceAll(text, {{" ", ""}, {"'", "\""}, {"“", "\""}, {"”", "\""}});
  return absl::StrContains(dense, "\"prompt\":");
}

bool IsNamedAsJson(const std::filesystem::path& file) {
  const std::string extension = absl::AsciiStrToLower(file.extension().string());
  return extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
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
  std::vector<Prompt> prompts = LinesOf(text, kJsonLineEnds);
  if (prompts.empty()) return refuse("holds no prompt");
  const auto sign = std::ranges::find_if(prompts, LooksLikeSettings);
  if (sign == prompts.end() && !IsNamedAsJson(file)) return LinesOf(text, kLineEnds);

  LineSettings::Images images;
  if (!IsStream(file)) images.folder = std::filesystem::path(file).parent_path();
  for (Prompt& prompt : prompts) {
    absl::StatusOr<LineSettings> settings = LineSettings::Parse(prompt.text, images);
    if (!settings.ok()) {
      const bool surprises =
          !IsNamedAsJson(file) && !prompt.text.starts_with('{') && sign->line != prompt.line;
      return refuse(
          "line ", prompt.line, ": ", settings.status().message(),
          surprises ? absl::StrCat(" (line ", sign->line, " makes this JSON Lines)") : "");
    }
    prompt.text = settings->prompt();
    prompt.settings = std::make_shared<LineSettings>(*std::move(settings));
  }
  return prompts;
}

}  // namespace tessera::cli
