#pragma once

#include <string>
#include <string_view>

namespace tessera::media {

// What comes before EXIF data in a JPEG file, and in some WebP files.
inline constexpr std::string_view kExifPrefix("Exif\0\0", 6);

// From 1 to 8. Viewers ignore EXIF data that they cannot read, so that gives 1, for upright.
int ExifOrientation(std::string_view exif);

// EXIF data, without kExifPrefix, whose UserComment is `utf8`. A JPEG marker holds 64 KB, so a
// comment past about 32,000 characters loses its middle, and keeps the settings at its end.
std::string ExifWithComment(const std::string& utf8);

}  // namespace tessera::media
