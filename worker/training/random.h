// All of a run's chance comes from its seed and a count, so a resumed run, or one on other workers,
// draws the same.
#pragma once

#include <cstdint>

#include <ATen/ATen.h>

namespace tessera::training {

enum class Purpose : uint8_t { kExample, kOrder, kRounding, kWeights };

// For the `index`th use of chance for that purpose.
inline at::Generator GeneratorFor(uint64_t seed, Purpose purpose, uint64_t index,
                                  at::Device device = at::kCPU) {
  // Sets the streams of nearby seeds far apart in the 32 bits that a CPU generator reads.
  constexpr uint64_t kSeedStride = 0x9E3779B1;
  at::Generator generator = at::globalContext().defaultGenerator(device).clone();
  generator.set_current_seed(seed * kSeedStride + index * 4 + static_cast<uint64_t>(purpose));
  return generator;
}

}  // namespace tessera::training
