// What the .cu files share. They use only as much of CUDA as tests/worker/kernels/simulator has.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <limits>
#include <stdexcept>
#include <string>

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "worker/kernels/gpu/kernels.h"

namespace tessera::kernels::gpu {

inline constexpr int kThreads = 256;  // In every kernel's block.
inline constexpr int kLanes = 32;
inline constexpr int kWarps = kThreads / kLanes;
inline constexpr int kPackBytes = 16;

// Neighbouring elements that one instruction loads or stores.
template <typename T, int Size>
struct alignas(sizeof(T) * Size) Pack {
  static constexpr int kSize = Size;

  __device__ float operator[](int i) const { return static_cast<float>(values[i]); }
  __device__ void Set(int i, float value) { values[i] = static_cast<T>(value); }

  T values[Size];
};

// `index` counts packs. A whole pack moves as uint4, since the compiler would copy 16-bit
// elements one by one.
template <typename P>
__device__ P Load(const void* base, int64_t index) {
  if constexpr (sizeof(P) == sizeof(uint4)) {
    const uint4 bits = static_cast<const uint4*>(base)[index];
    P pack;
    memcpy(static_cast<void*>(&pack), &bits, sizeof(bits));
    return pack;
  } else {
    return static_cast<const P*>(base)[index];
  }
}

template <typename P>
__device__ void Store(const P& pack, void* base, int64_t index) {
  if constexpr (sizeof(P) == sizeof(uint4)) {
    uint4 bits;
    memcpy(&bits, &pack, sizeof(bits));
    static_cast<uint4*>(base)[index] = bits;
  } else {
    static_cast<P*>(base)[index] = pack;
  }
}

__device__ inline int Thread() { return static_cast<int>(threadIdx.x); }
__device__ inline int Lane() { return Thread() % kLanes; }
__device__ inline int Warp() { return Thread() / kLanes; }
__device__ inline int64_t ThreadInGrid() { return int64_t{blockIdx.x} * kThreads + Thread(); }
__device__ inline int64_t WarpInGrid() { return int64_t{blockIdx.x} * kWarps + Warp(); }

// Every lane must call it, and all get the same result.
template <typename Combine>
__device__ float ReduceOverWarp(float value, const Combine& combine) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(0xffffffff, value, distance));
  }
  return value;
}

__device__ inline float SumOverWarp(float value) {
  return ReduceOverWarp(value, [](float a, float b) { return a + b; });
}

inline int64_t DivideUp(int64_t count, int64_t step) { return (count + step - 1) / step; }

// Calls body(P()) with the widest Pack of `element` whose size divides all of `counts` and to
// which all of `pointers` are aligned.
template <typename Body>
void WithPack(Element element, std::initializer_list<int64_t> counts,
              std::initializer_list<const void*> pointers, const Body& body) {
  const auto with_type = [&](auto value) {
    using Wide = Pack<decltype(value), kPackBytes / sizeof(value)>;
    bool fits = true;
    for (const int64_t count : counts) fits &= count % Wide::kSize == 0;
    for (const void* data : pointers) fits &= reinterpret_cast<uintptr_t>(data) % kPackBytes == 0;
    return fits ? body(Wide()) : body(Pack<decltype(value), 1>());
  };
  switch (element) {
    case Element::kFp32:
      return with_type(float());
    case Element::kFp16:
      return with_type(__half());
    case Element::kBf16:
      return with_type(__nv_bfloat16());
  }
}

template <typename... Parameters>
void Launch(void (*kernel)(Parameters...), int64_t blocks, Stream stream,
            const Parameters&... arguments) {
  if (blocks > std::numeric_limits<int32_t>::max()) {
    throw std::length_error("a kernel needs " + std::to_string(blocks) + " blocks, over 2^31 - 1");
  }
  cudaLaunchConfig_t config = {};
  config.gridDim.x = static_cast<unsigned>(blocks);
  config.gridDim.y = config.gridDim.z = 1;
  config.blockDim.x = kThreads;
  config.blockDim.y = config.blockDim.z = 1;
  config.stream = static_cast<cudaStream_t>(stream);
  const cudaError_t error = cudaLaunchKernelEx(&config, kernel, arguments...);
  if (error != cudaSuccess) {
    throw std::runtime_error(std::string("cannot launch a kernel: ") + cudaGetErrorString(error));
  }
}

}  // namespace tessera::kernels::gpu
