#pragma once

#include <cstdint>

#include <absl/status/statusor.h>

#include "common/media/codecs.h"

namespace tessera::media {

enum class MaskRegion : uint8_t { kWhite, kTransparent };

// Which part of a mask its author meant. Editors mark it with white, on black or on a clear layer,
// or by erasing it from a copy of the image or from a sheet. Where the pixels could be read both
// ways, the error says how to save the mask.
absl::StatusOr<MaskRegion> RegionOfMask(const StoredImage& mask);

// A PNG of a grey raster, which DecodeMask reads back.
absl::StatusOr<std::string> EncodeMask(const Raster& mask);

}  // namespace tessera::media
