// Where a mask paints. Masks are grey.
#pragma once

#include <cstdint>

#include "common/media/image.h"

namespace tessera::server {

// Whether any pixel would be painted anew: workers take half white as white.
bool PaintsAnything(const media::Raster& mask);

// media::GaussianBlur of the whole mask, at the cost of the part that is not black.
void BlurMask(float deviation, media::Raster& mask);

// The box around all that is not black, widened by `padding` and then to the proportions of
// `painted` as far as the mask's edges allow. It is diffusers' get_crop_region. Needs a mask that
// paints something.
media::Box CropRegion(const media::Raster& mask, int64_t padding, Extent painted);

}  // namespace tessera::server
