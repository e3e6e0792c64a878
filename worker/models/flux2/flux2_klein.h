#pragma once

#include "worker/models/family.h"

namespace tessera::models {

// FLUX.2 klein, distilled or not.
Family Flux2KleinFamily();

}  // namespace tessera::models
