#pragma once

#include "worker/models/family.h"

namespace tessera::models {

// SDXL, with SDXL-Turbo and SSD-1B.
Family SdxlFamily();

}  // namespace tessera::models
