#pragma once

#include <string>

#include <absl/status/statusor.h>

namespace tessera::server {

// OpenAI's masks are transparent where ours are white. Returns a PNG of ours for an image file, or
// nothing if no pixel of that is at least half transparent.
absl::StatusOr<std::string> WhiteWhereTransparent(const std::string& file);

}  // namespace tessera::server
