// Image files to pixels and back. Any number of threads may call these at once.
#pragma once

#include <cstdint>
#include <string>

#include <absl/status/statusor.h>

#include "common/base/choices.h"
#include "common/base/extent.h"

namespace tessera::media {

// 8 bits a sample, rows from top to bottom.
struct Raster {
  Extent extent;
  int channels = 0;  // 1 or 3.
  std::string pixels;
};

enum class Format : uint8_t { kPng, kJpeg, kWebp };

inline const Spellings<Format> kFormats = {
    {"png", Format::kPng}, {"jpeg", Format::kJpeg}, {"webp", Format::kWebp}};

// A PNG, JPEG or WebP file as a viewer shows it: upright by its EXIF orientation, transparency over
// white, and an animation's first frame. Colour profiles are not applied. Errors are
// INVALID_ARGUMENT and name the cause. An image that is too large is refused from its header.
absl::StatusOr<Raster> DecodeRgb(const std::string& file, int64_t max_pixels);

// As DecodeRgb, in one channel that is white where the mask marks a region. An opaque file gives
// Pillow's convert("L"). See RegionOfMask for the others.
absl::StatusOr<Raster> DecodeMask(const std::string& file, int64_t max_pixels);

// As DecodeRgb, in one channel that is as white as the image is transparent.
absl::StatusOr<Raster> DecodeTransparency(const std::string& file, int64_t max_pixels);

// Equal, byte for byte, to Pillow's resize with LANCZOS, which diffusers uses. Neither extent may
// be empty.
Raster Resize(const Raster& raster, Extent extent);

struct Encoding {
  Format format = Format::kPng;
  int quality = 90;  // From 1 to 100, for JPEG and WebP.
  // UTF-8, or empty for no metadata. It goes where web UIs put theirs: in a PNG's text chunk
  // "parameters", which turns NUL into U+FFFD, and otherwise in EXIF. See ExifWithComment.
  std::string settings;
};

// The client waits for this, so speed counts for more than size.
absl::StatusOr<std::string> Encode(const uint8_t* rgb, Extent extent, const Encoding& encoding);

}  // namespace tessera::media
