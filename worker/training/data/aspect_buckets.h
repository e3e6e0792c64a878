// Images share a batch only at one size, so each is brought to the nearest of a few shapes.
#pragma once

#include <cstdint>
#include <vector>

#include "common/base/extent.h"
#include "common/media/image.h"

namespace tessera::training {

// For a model whose square images have this side. The square comes first.
std::vector<Extent> DefaultBuckets(int64_t side, int64_t multiple);

// The bucket of the nearest aspect ratio and, of several with that ratio, of the nearest area.
int NearestBucket(const std::vector<Extent>& buckets, Extent image);

// The largest middle part of the bucket's shape, scaled to its size.
media::Raster FitToBucket(const media::Raster& image, Extent bucket);

}  // namespace tessera::training
