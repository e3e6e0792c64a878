#include "worker/kernels/card.h"

namespace tessera::kernels {

bool IsCardWithoutBf16(c10::Device /*device*/) { return false; }

}  // namespace tessera::kernels
