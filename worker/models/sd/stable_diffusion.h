#pragma once

#include "worker/models/family.h"

namespace tessera::models {

// Stable Diffusion 1.x and 2.x.
Family StableDiffusionFamily();

}  // namespace tessera::models
