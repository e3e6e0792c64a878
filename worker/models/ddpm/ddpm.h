#pragma once

#include "worker/models/family.h"

namespace tessera::models {

// Unconditional, in pixel space (Ho et al., NeurIPS 2020).
Family DdpmFamily();

}  // namespace tessera::models
