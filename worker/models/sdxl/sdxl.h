#pragma once

#include "worker/models/family.h"

namespace tessera::models {

// SDXL, with its refiner, SDXL-Turbo, SSD-1B and Playground v2.5.
Family SdxlFamily();

}  // namespace tessera::models
