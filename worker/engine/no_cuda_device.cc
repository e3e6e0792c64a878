// Stands in for cuda_device.cc where LibTorch has no CUDA.
#include <stdexcept>

#include "worker/engine/device.h"

namespace tessera::engine {

std::unique_ptr<Device> OpenCuda(int /*index*/, Dtype /*dtype*/, int64_t /*max_bytes*/,
                                 Quantize /*quantize*/) {
  throw std::invalid_argument(
      "--device cuda: Tessera was built with a LibTorch that has no CUDA (use --device cpu)");
}

int ComputeCapability(int /*index*/) { return 0; }

std::vector<int64_t> GpuMemoryBytes() { return {}; }

}  // namespace tessera::engine
