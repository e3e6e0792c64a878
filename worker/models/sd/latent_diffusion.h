// What the Stable Diffusion families share.
#pragma once

#include <vector>

#include "worker/models/diffusion_model.h"
#include "worker/models/text_tower.h"

namespace tessera::models {

// A UNet on a VAE's latents that attends to the towers' outputs side by side. It still needs its
// prompt encoder, and any defaults but the size. `pooled_channels` is 0 without SDXL's added
// embedding.
DiffusionModel OpenLatentDiffusion(const weights::ModelSource& source,
                                   const std::vector<TextTower>& towers, int64_t pooled_channels);

}  // namespace tessera::models
