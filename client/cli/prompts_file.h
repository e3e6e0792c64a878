#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

namespace tessera::cli {

struct Prompt {
  int line = 0;      // From 1, as an editor counts.
  std::string text;  // UTF-8.

  bool operator==(const Prompt&) const = default;
};

// Each line that is not blank, trimmed; at least one. The file is UTF-8, or UTF-16 with a byte
// order mark, and its lines may end in any way. Errors name the file and the cause.
absl::StatusOr<std::vector<Prompt>> ReadPrompts(const std::string& file);

}  // namespace tessera::cli
