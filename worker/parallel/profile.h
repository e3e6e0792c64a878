#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "worker/nn/network.h"

namespace tessera::parallel {

// Times each segment, in microseconds, on one row of this extent. It loads one segment at a time,
// so it serves a network that does not fit on the device.
std::vector<int64_t> ProfileSegments(const nn::Network& network, const nn::Weights& weights,
                                     Extent extent);

}  // namespace tessera::parallel
