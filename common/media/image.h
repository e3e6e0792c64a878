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
  int channels = 0;  // Grey, RGB, or RGBA where a function says so.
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

// diffusers scales with the first, and CLIP's image processor with the second.
enum class Filter : uint8_t { kLanczos, kBicubic };

// Equal, byte for byte, to Pillow's resize with that filter. Neither extent may be empty.
Raster Resize(const Raster& raster, Extent extent, Filter filter = Filter::kLanczos);

// A rectangle of pixels.
struct Box {
  int64_t top = 0;
  int64_t left = 0;
  Extent extent;
};

// Crop(Resize(raster, extent, filter), part), at the cost of that part alone.
Raster ResizePart(const Raster& raster, Extent extent, Box part, Filter filter = Filter::kLanczos);

// The box must lie within the raster.
Raster Crop(const Raster& raster, Box box);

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
