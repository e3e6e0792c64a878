// Linear layers and convolutions on one device, with whatever a step's adapter adds to them.
#pragma once

#include <memory>
#include <vector>

#include "worker/nn/layers.h"
#include "worker/weights/weights.h"

namespace tessera::nn {

std::unique_ptr<Linear> MakeDeviceLinear(const std::vector<weights::Weights>& sections,
                                         const Linear::Spec& spec);
std::unique_ptr<Conv> MakeDeviceConv(const weights::Weights& weights, const Conv::Spec& spec);

}  // namespace tessera::nn
