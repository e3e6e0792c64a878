#pragma once

#include "worker/models/family.h"

namespace tessera::models {

// Stable Diffusion 1.x and 2.x, and their latent consistency models.
Family StableDiffusionFamily();

}  // namespace tessera::models
