#include "worker/models/registry.h"

#include "worker/models/ddpm/ddpm.h"
#include "worker/models/flux/flux.h"
#include "worker/models/flux2/flux2_klein.h"
#include "worker/models/ltx/ltx_video.h"
#include "worker/models/sd/stable_diffusion.h"
#include "worker/models/sdxl/sdxl.h"
#include "worker/models/z_image/z_image.h"

namespace tessera::models {

// A single file goes to the first that takes it.
std::vector<Family> Families() {
  return {DdpmFamily(),     FluxFamily(), Flux2KleinFamily(),
          LtxVideoFamily(), SdxlFamily(), StableDiffusionFamily(),
          ZImageFamily()};
}

}  // namespace tessera::models
