// The host's side of a kernel's launch.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <limits>
#include <stdexcept>
#include <string>

#include "worker/kernels/gpu/kernels.h"

namespace tessera::kernels::gpu {

inline constexpr int kThreads = 256;  // In a block, unless its kernel says otherwise.

inline int64_t DivideUp(int64_t count, int64_t step) { return (count + step - 1) / step; }

inline void Check(cudaError_t error) {
  if (error != cudaSuccess)
    throw std::runtime_error(std::string("cannot launch a kernel: ") + cudaGetErrorString(error));
}

struct Card {
  // A process uses one device.
  static const Card& Current() {
    static const Card kCard = [] {
      const auto read = [](cudaDeviceAttr attribute) {
        int device = 0;
        int value = 0;
        Check(cudaGetDevice(&device));
        Check(cudaDeviceGetAttribute(&value, attribute, device));
        return value;
      };
      return Card{
          10 * read(cudaDevAttrComputeCapabilityMajor) + read(cudaDevAttrComputeCapabilityMinor),
          read(cudaDevAttrMultiProcessorCount)};
    }();
    return kCard;
  }

  int capability;
  int multiprocessors;
};

struct Grid {
  int64_t blocks;
  int threads = kThreads;
  int cluster = 1;
  int shared_bytes = 0;
};

// From capability 9.0 the kernel may start before the previous one has ended. So it must wait for
// that one before it touches memory, as AwaitEarlierKernels does.
template <typename... Parameters>
void Launch(void (*kernel)(Parameters...), const Grid& grid, Stream stream,
            const Parameters&... arguments) {
  if (grid.blocks > std::numeric_limits<int32_t>::max()) {
    throw std::length_error("a kernel needs " + std::to_string(grid.blocks) +
                            " blocks, over 2^31 - 1");
  }
  cudaLaunchAttribute attributes[2] = {};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
  cudaLaunchConfig_t config = {};
  config.gridDim = {static_cast<unsigned>(grid.blocks), 1, 1};
  config.blockDim = {static_cast<unsigned>(grid.threads), 1, 1};
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = static_cast<cudaStream_t>(stream);
  config.attrs = attributes;
  config.numAttrs = Card::Current().capability < 90 ? 0 : grid.cluster > 1 ? 2 : 1;
  Check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

}  // namespace tessera::kernels::gpu
