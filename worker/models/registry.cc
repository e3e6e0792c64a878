#include "worker/models/registry.h"

#include "worker/models/ddpm/ddpm.h"
#include "worker/models/ltx/ltx_video.h"
#include "worker/models/sd/stable_diffusion.h"
#include "worker/models/sdxl/sdxl.h"

namespace tessera::models {

// A single file goes to the first that takes it.
std::vector<Family> Families() {
  return {DdpmFamily(), LtxVideoFamily(), SdxlFamily(), StableDiffusionFamily()};
}

}  // namespace tessera::models
