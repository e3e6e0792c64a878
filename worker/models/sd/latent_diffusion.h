// What the Stable Diffusion families share.
#pragma once

#include <vector>

#include "worker/models/diffusion_model.h"
#include "worker/models/text_tower.h"

namespace tessera::models {

// A UNet on a VAE's latents that attends to the towers' outputs side by side. It still needs any
// defaults but the size, and with SDXL's added embedding its size ids.
DiffusionModel OpenLatentDiffusion(const weights::ModelSource& source,
                                   const std::vector<TextTower>& towers, bool zeros_for_no_text,
                                   bool is_refiner = false);

}  // namespace tessera::models
