#pragma once

#include <memory>
#include <mutex>

#include <c10/core/Device.h>

#include "worker/engine/weight_memory.h"

namespace tessera::engine {

// `capturing` is held while a graph is recorded, and outlasts all that the result makes.
std::unique_ptr<WeightMemory> OpenCudaWeightMemory(c10::DeviceIndex index, std::mutex& capturing);

}  // namespace tessera::engine
