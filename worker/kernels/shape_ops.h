#pragma once

#include "worker/kernels/aten_ops.h"

namespace tessera::kernels {

// The operations for the meta device. Each returns a tensor of the right shape and dtype at the
// cost of one allocation, where ATen's own take many steps or have no meta kernel.
const AtenOps& ShapeOnlyOps();

}  // namespace tessera::kernels
