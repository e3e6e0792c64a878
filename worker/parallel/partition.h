#pragma once

#include <cstdint>
#include <vector>

#include "worker/nn/stage.h"

namespace tessera::parallel {

// Cuts segments with these costs into `stages` ranges, none empty, so that the costliest range
// costs as little as it can. Throws if there are fewer segments than stages.
std::vector<nn::SegmentRange> Partition(const std::vector<int64_t>& costs, int stages);

}  // namespace tessera::parallel
