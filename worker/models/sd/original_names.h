// The names of Stable Diffusion's original code, which single-file checkpoints and kohya's LoRAs
// keep. None has the prefix that says which component it belongs to.
#pragma once

#include <string>
#include <vector>

#include "worker/weights/config.h"
#include "worker/weights/naming.h"

namespace tessera::models {

// For a parameter or a module: "down_blocks.1.attentions.0.proj_in.weight" gives
// "input_blocks.4.1.proj_in.weight". Never throws: a name with no counterpart comes back unchanged.
std::string OriginalUnetName(const weights::Config& unet_config, const std::string& diffusers_name);

weights::Naming OriginalUnetNaming(const weights::Config& unet_config);
// The text encoder of SD 2.x and the second of SDXL.
std::vector<weights::StoredName> OpenClipNaming(const std::string& name);

}  // namespace tessera::models
