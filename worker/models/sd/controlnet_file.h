// ControlNets as single files with no configuration, in the original naming or in diffusers'.
#pragma once

#include <string>

#include "worker/weights/model_source.h"
#include "worker/weights/weight_files.h"

namespace tessera::models {

bool IsControlNet(const weights::WeightFiles& file);

// A diffusers folder, ORG/NAME, or a single file. A file's configuration is that of the `unet` that
// it is to steer, amended by what its tensors show. Throws ModelError.
weights::Component OpenControlNet(const std::string& location, const weights::Config& unet,
                                  bool random_weights, bool prefer_fp16);

}  // namespace tessera::models
