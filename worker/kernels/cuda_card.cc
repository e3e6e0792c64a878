#include <ATen/cuda/CUDAContextLight.h>

#include "worker/kernels/card.h"

namespace tessera::kernels {

bool IsCardWithoutBf16(c10::Device device) {
  return device.is_cuda() && at::cuda::getDeviceProperties(device.index())->major < 8;
}

}  // namespace tessera::kernels
