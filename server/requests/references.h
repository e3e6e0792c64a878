#pragma once

#include <cstdint>

#include <absl/status/statusor.h>

#include "common/media/image.h"

namespace tessera::server {

// A reference image as diffusers' FLUX.2 pipelines give it to their VAE, byte for byte: scaled down
// to the area of 1024x1024 if it is larger, and then cropped about its centre to sides that
// `multiple` divides. What they refuse, as too small or too narrow, is INVALID_ARGUMENT.
absl::StatusOr<media::Raster> FitReference(media::Raster image, int64_t multiple);

}  // namespace tessera::server
