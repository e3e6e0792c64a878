// Blending RGB images through grey masks, with Pillow's roundings.
#pragma once

#include <string>

#include "common/media/image.h"

namespace tessera::media {

// Lays `patch` over `image` at `box`, to which it is scaled and cropped. It shows as far as `mask`,
// of the image's extent, is white. This is diffusers' apply_overlay.
void LayOver(const Raster& patch, Box box, const std::string& mask, Raster& image);

// Replaces what is white in `mask` with the colours around it, as AUTOMATIC1111's "fill" does.
Raster FillMasked(const Raster& image, const Raster& mask);

}  // namespace tessera::media
