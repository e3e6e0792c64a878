#pragma once

#include <string>

#include <ATen/ATen.h>

#include "common/base/extent.h"

namespace tessera::tasks {

// [frames, height, width, channels], scaled until it covers `extent` and cropped about its centre,
// as a web UI's hires fix does. `upscaler` is one of GenerateRequest.hires_upscaler.
at::Tensor Upscaled(const at::Tensor& image, Extent extent, const std::string& upscaler);

}  // namespace tessera::tasks
