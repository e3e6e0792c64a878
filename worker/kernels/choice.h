#pragma once

#include "worker/kernels/aten_ops.h"

namespace tessera::kernels {

// The fused operations if `device` is a GPU, autograd is off on this thread, and the environment
// has TESSERA_FUSED_KERNELS=1, which is read once. Otherwise ATen's.
const AtenOps& OpsFor(at::Device device);

// Throws in a build that has no kernels.
const AtenOps& BuiltFusedOps();

}  // namespace tessera::kernels
