// The text in which web UIs keep an image's settings:
//
//   a harbour
//   Negative prompt: fog
//   Steps: 20, Sampler: Euler a, Hires prompt: "a harbour, at dawn"
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tessera {

struct Infotext {
  // Labels and their values, in order.
  using Settings = std::vector<std::pair<std::string, std::string>>;

  std::string prompt;
  std::optional<std::string> negative_prompt;
  Settings settings;
};

std::string FormatSettings(const Infotext::Settings& settings);
// ParseInfotext gives back any prompts exactly, if the settings start with "Steps".
std::string FormatInfotext(Infotext infotext);

// These take any text in UTF-8. One with no line of settings is all prompt.
Infotext::Settings ParseSettings(std::string_view line);
Infotext ParseInfotext(std::string_view text);

}  // namespace tessera
