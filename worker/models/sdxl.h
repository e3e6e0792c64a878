#pragma once

#include "worker/models/image_model.h"

namespace tessera::models {

// Stable Diffusion XL and whatever has its structure. `index` is the folder's model_index.json.
ImageModel OpenSdxl(const ModelFolder& folder, const weights::Config& index);

}  // namespace tessera::models
