#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

namespace tessera::media {

// Room for the two longest prompts, and for what a web UI's extensions add.
inline constexpr size_t kMaxSettingsBytes = 256 << 10;

// What Encoding::settings or a web UI put into a PNG, JPEG or WebP file, in UTF-8: the text chunk
// "parameters" in any of its three kinds, or EXIF's UserComment. Empty if there is none. No pixel
// is decoded. Errors are INVALID_ARGUMENT.
absl::StatusOr<std::string> ReadSettings(std::string_view file);

}  // namespace tessera::media
