#pragma once

#include <filesystem>
#include <string>

#include <absl/strings/ascii.h>

namespace tessera {

// As --help shows such a value, by which ParseSettings knows it.
inline constexpr const char* kModelArgumentType = "[NAME=]MODEL";

// A value of --model.
struct ModelArgument {
  std::string name;  // Empty if it has none.
  std::string location;

  // A path may have "=" too, as in runs/lr=1e-4. So `text` is taken whole if it begins as only a
  // path does, or if there is such a file, seen from `folder`.
  static ModelArgument Parse(const std::string& text, const std::filesystem::path& folder = {}) {
    const size_t equals = text.find('=');
    if (equals == std::string::npos || equals == 0 || text.starts_with('/') ||
        text.starts_with('.') || Exists(folder / text)) {
      return {.location = text};
    }
    return {std::string(absl::StripAsciiWhitespace(text.substr(0, equals))),
            std::string(absl::StripAsciiWhitespace(text.substr(equals + 1)))};
  }

  static bool Exists(const std::filesystem::path& path) {
    std::error_code none;
    return std::filesystem::exists(std::filesystem::symlink_status(path, none));
  }
};

}  // namespace tessera
