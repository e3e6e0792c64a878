#pragma once

#include "worker/models/family.h"

namespace tessera::models {

// Z-Image and Z-Image-Turbo.
Family ZImageFamily();

}  // namespace tessera::models
