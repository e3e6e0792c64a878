#pragma once

#include "common/media/image.h"

namespace tessera::media {

// Equal, byte for byte, to Pillow's GaussianBlur, for any number of channels. Its time does not
// depend on the deviation, which is in pixels.
Raster GaussianBlur(Raster raster, float deviation);

// No pixel has an effect on one that is further away along an axis.
int64_t ReachOfBlur(float deviation);

}  // namespace tessera::media
