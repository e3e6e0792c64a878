// Stands in for CUDA's header, so that the kernels compile as plain C++.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>

#include "tests/worker/kernels/simulator/grid.h"
#include "tests/worker/kernels/simulator/launches.h"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the names are CUDA's.
#define __global__
#define __device__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static  // One block runs at a time.

struct dim3 {
  unsigned x, y, z;
};
#define blockIdx (dim3{::tessera::testing::simulator::BlockIndex(), 0, 0})
#define threadIdx (dim3{::tessera::testing::simulator::ThreadIndex(), 0, 0})

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

struct float2 {
  float x, y;
};

inline void __syncthreads() { tessera::testing::simulator::AwaitBlock(); }
inline float __shfl_xor_sync(unsigned /*all_lanes*/, float value, int lane_mask) {
  return tessera::testing::simulator::ExchangeInWarp(value, lane_mask);
}

template <typename T>
T min(T a, T b) {
  return std::min(a, b);
}
using std::isnan;  // NOLINT(google-global-names-in-headers)
inline unsigned __float_as_uint(float x) { return std::bit_cast<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return std::bit_cast<float>(x); }
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }
inline float __fdividef(float x, float y) { return x / y; }
#define __expf expf  // The C library declares this name and does not define it.

using cudaStream_t = void*;
enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration };
inline const char* cudaGetErrorString(cudaError_t /*error*/) { return "invalid configuration"; }

// A card of no capability, whose launches have no attributes.
enum cudaDeviceAttr {
  cudaDevAttrComputeCapabilityMajor,
  cudaDevAttrComputeCapabilityMinor,
  cudaDevAttrMultiProcessorCount
};
inline cudaError_t cudaGetDevice(int* /*device*/) { return cudaSuccess; }
inline cudaError_t cudaDeviceGetAttribute(int* /*value*/, cudaDeviceAttr /*attribute*/,
                                          int /*device*/) {
  return cudaSuccess;
}

enum { cudaLaunchAttributeProgrammaticStreamSerialization, cudaLaunchAttributeClusterDimension };
struct cudaLaunchAttribute {
  int id;
  struct {
    int programmaticStreamSerializationAllowed;
    dim3 clusterDim;
  } val;
};

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  int dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  int numAttrs;
};

template <typename... Parameters>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Parameters&... arguments) {
  const dim3 grid = config->gridDim;
  const dim3 block = config->blockDim;
  if (grid.x == 0 || block.x == 0 || block.x > 1024 || grid.y * grid.z * block.y * block.z != 1) {
    return cudaErrorInvalidConfiguration;
  }
  ++tessera::testing::simulator::launches;
  tessera::testing::simulator::RunGrid(grid.x, block.x, [&] { kernel(arguments...); });
  return cudaSuccess;
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
