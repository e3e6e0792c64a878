#pragma once

#include <string_view>

namespace tessera::pictures {

// What comes before EXIF data in a JPEG file, and in some WebP files.
inline constexpr std::string_view kExifPrefix("Exif\0\0", 6);

// From 1 to 8. Viewers ignore EXIF data that they cannot read, so that gives 1, for upright.
int ExifOrientation(std::string_view exif);

}  // namespace tessera::pictures
