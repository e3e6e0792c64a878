// Each family of models is one function, which image_model.cc lists under its diffusers classes.
#pragma once

#include "worker/models/diffusion_model.h"

namespace tessera::models {

// Unconditional, in pixel space (Ho et al., NeurIPS 2020).
DiffusionModel OpenDdpm(const weights::ModelSource& source);
// Text to video, version 0.9.
DiffusionModel OpenLtxVideo(const weights::ModelSource& source);
// 1.x and 2.x.
DiffusionModel OpenStableDiffusion(const weights::ModelSource& source);
// With SDXL-Turbo and SSD-1B.
DiffusionModel OpenSdxl(const weights::ModelSource& source);

}  // namespace tessera::models
