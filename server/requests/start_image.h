// What img2img and inpainting start from.
#pragma once

#include <optional>
#include <string>

#include <absl/status/status.h>

#include "common/job/job_spec.h"
#include "common/media/image.h"

namespace tessera::server {

// Gives a request of a sound size its image and its mask, if it has one, as its options say: at
// that size, and with JobSpec.overlay if the result is to be laid over the image.
absl::Status SetStartImage(media::Raster image, std::optional<media::Raster> mask, JobSpec& spec);

// A control's image at the request's size, so that it lines up with what SetStartImage has set.
media::Raster FitControlImage(const media::Raster& image, const std::string& resize,
                              const JobSpec& spec);

}  // namespace tessera::server
