#include "common/job/infotext.h"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <nlohmann/json.hpp>

#include "common/base/limits.h"
#include "common/base/text.h"

namespace tessera {
namespace {

constexpr char kNegativeLine[] = "\nNegative prompt:";
// Only where a line of the prompt could be taken for the negative prompt's first.
constexpr char kPromptBytesLabel[] = "Prompt bytes";

std::string Trimmed(std::string_view text) {
  return std::string(absl::StripAsciiWhitespace({text.data(), text.size()}));
}

// Past the JSON string, list or object that `text` starts with, or 0.
size_t EndOfJson(std::string_view text) {
  if (text.substr(0, 1).find_first_of("\"[{") != 0) return 0;
  bool is_quoted = false;
  int depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') is_quoted = !is_quoted;
    if (!is_quoted && (text[i] == '[' || text[i] == '{')) ++depth;
    if (!is_quoted && (text[i] == ']' || text[i] == '}')) --depth;
    if (!is_quoted && depth == 0) return i + 1;
    if (is_quoted && text[i] == '\\') ++i;
  }
  return text.size();
}

std::string Unquoted(const std::string& value) {
  if (!value.starts_with('"')) return value;
  const nlohmann::json json = nlohmann::json::parse(value, nullptr, /*allow_exceptions=*/false);
  return json.is_string() ? json.get<std::string>() : value;
}

}  // namespace

std::string FormatSettings(const Infotext::Settings& settings) {
  return absl::StrJoin(settings, ", ", [](std::string* out, const auto& setting) {
    const auto& [label, value] = setting;
    const bool is_bare = value.find_first_of(",:\"\n") == std::string::npos &&
                         EndOfJson(value) == 0 && Trimmed(value) == value;
    absl::StrAppend(out, label, ": ", is_bare ? value : nlohmann::json(AsUtf8(value)).dump());
  });
}

std::string FormatInfotext(Infotext infotext) {
  std::string text = infotext.prompt;
  if (("\n" + text).find(kNegativeLine) != std::string::npos)
    infotext.settings.emplace_back(kPromptBytesLabel, absl::StrCat(text.size()));
  if (infotext.negative_prompt)
    absl::StrAppend(&text, kNegativeLine, " ", *infotext.negative_prompt);
  return absl::StrCat(text, "\n", FormatSettings(infotext.settings));
}

Infotext::Settings ParseSettings(std::string_view line) {
  Infotext::Settings settings;
  while (std::ssize(settings) < kMaxRequestFields) {
    const size_t colon = line.find(':');
    if (colon == std::string_view::npos) break;
    std::string_view label = line.substr(0, colon);
    label.remove_prefix(label.rfind(',') + 1);
    line.remove_prefix(std::min(line.size(), line.find_first_not_of(' ', colon + 1)));
    const std::string_view value = line.substr(0, line.find(',', EndOfJson(line)));
    settings.emplace_back(Trimmed(label), Unquoted(Trimmed(value)));
    line.remove_prefix(value.size());
  }
  return settings;
}

Infotext ParseInfotext(std::string_view text) {
  constexpr size_t kFewestSettings = 3;
  const std::string lines = "\n" + std::string(text);
  // Extensions may add lines after the settings.
  size_t start = lines.rfind("\nSteps: ");
  if (start == std::string::npos) start = lines.rfind('\n', lines.find_last_not_of(" \r\n"));
  Infotext infotext;
  infotext.settings =
      ParseSettings(lines.substr(start + 1, lines.find('\n', start + 1) - start - 1));
  if (infotext.settings.size() < kFewestSettings) {
    infotext.settings.clear();
    start = lines.size();
  }

  const std::string prompts = lines.substr(0, start);
  size_t known_bytes = 0;
  std::erase_if(infotext.settings, [&](const auto& setting) {
    return setting.first == kPromptBytesLabel && absl::SimpleAtoi(setting.second, &known_bytes);
  });
  const size_t end = std::min(prompts.find(kNegativeLine, known_bytes), prompts.size());
  if (end > 0) infotext.prompt = prompts.substr(1, end - 1);
  if (end < prompts.size()) {
    infotext.negative_prompt = prompts.substr(end + std::string_view(kNegativeLine).size());
    if (infotext.negative_prompt->starts_with(' ')) infotext.negative_prompt->erase(0, 1);
  }
  return infotext;
}

}  // namespace tessera
