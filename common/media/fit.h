#pragma once

#include <cstdint>

#include "common/base/choices.h"
#include "common/media/image.h"

namespace tessera::media {

// What becomes of an image at a size of other proportions.
enum class Fitting : uint8_t {
  kStretch,
  kCrop,  // It covers the size, and is cropped about its centre.
  kFill,  // It lies in the middle, and its edges are drawn out to the sides.
};

inline const Spellings<Fitting> kFittings = {
    {"stretch", Fitting::kStretch}, {"crop", Fitting::kCrop}, {"fill", Fitting::kFill}};

// The bytes of diffusers' VaeImageProcessor.resize, whose modes are AUTOMATIC1111's.
Raster Fit(const Raster& raster, Extent extent, Fitting fitting);

}  // namespace tessera::media
