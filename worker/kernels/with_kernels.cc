#include "worker/kernels/choice.h"
#include "worker/kernels/fused_ops.h"

namespace tessera::kernels {

const AtenOps& BuiltFusedOps() {
  static const FusedOps kFused;
  return kFused;
}

}  // namespace tessera::kernels
