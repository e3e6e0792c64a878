#pragma once

#include "worker/models/family.h"

namespace tessera::models {

// LTX-Video 0.9: text to video.
Family LtxVideoFamily();

}  // namespace tessera::models
