#pragma once

#include <memory>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "client/cli/line_settings.h"

namespace tessera::cli {

struct Prompt {
  int line = 0;                                            // From 1, as an editor counts.
  std::string text;                                        // UTF-8.
  std::shared_ptr<const LineSettings> settings = nullptr;  // Null in a plain list.

  bool operator==(const Prompt&) const = default;
};

// Each line that is not blank, trimmed; at least one. The file is UTF-8, or UTF-16 with a byte
// order mark, and its lines may end in any way. Errors name the file and the cause.
//
// It is JSON Lines if its name says so, or if a line starts with a brace and has the key "prompt".
// Other braces are text, as in "{red|blue} hills" or in the JSON that FLUX.2 takes for a prompt.
absl::StatusOr<std::vector<Prompt>> ReadPrompts(const std::string& file);

}  // namespace tessera::cli
