#pragma once

#include "worker/models/family.h"

namespace tessera::models {

// FLUX.1 dev and schnell.
Family FluxFamily();

}  // namespace tessera::models
