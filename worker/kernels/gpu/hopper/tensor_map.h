// Describes tensors to the copy engine.
#pragma once

#include <cuda.h>

#include <array>
#include <stdexcept>
#include <string>

#include "worker/kernels/gpu/launch.h"

namespace tessera::kernels::gpu::hopper {

// So that nothing links the driver's library, which a machine without a GPU lacks.
template <typename Function>
Function* DriverFunction(const char* name) {
  void* function = nullptr;
  Check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault));
  return reinterpret_cast<Function*>(function);
}

inline void CheckMap(CUresult result) {
  if (result != CUDA_SUCCESS)
    throw std::runtime_error("cannot describe a tensor: CUDA error " + std::to_string(result));
}

// Bytes in three dimensions, the innermost first. A box's rows are 128 of them, and arrive
// swizzled.
inline CUtensorMap MapBytes(const void* data, const std::array<int64_t, 3>& sizes,
                            const std::array<int64_t, 2>& strides,
                            const std::array<cuuint32_t, 3>& box) {
  static const auto kEncode =
      DriverFunction<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  const cuuint32_t steps[] = {1, 1, 1};
  CUtensorMap map;
  CheckMap(kEncode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 3, const_cast<void*>(data),
                   reinterpret_cast<const cuuint64_t*>(sizes.data()),
                   reinterpret_cast<const cuuint64_t*>(strides.data()), box.data(), steps,
                   CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                   CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return map;
}

}  // namespace tessera::kernels::gpu::hopper
