#include <stdexcept>

#include "worker/kernels/choice.h"

namespace tessera::kernels {

const AtenOps& BuiltFusedOps() {
  throw std::invalid_argument(
      "TESSERA_FUSED_KERNELS=1, but this build has no kernels: unset it, or build with "
      "-DTESSERA_NVCC=PATH");
}

}  // namespace tessera::kernels
