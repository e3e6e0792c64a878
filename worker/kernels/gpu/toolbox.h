// What the .cu files share. They use only as much of CUDA as tests/worker/kernels/simulator has.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <type_traits>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "worker/kernels/gpu/launch.h"

namespace tessera::kernels::gpu {

inline constexpr int kLanes = 32;
inline constexpr int kWarps = kThreads / kLanes;
inline constexpr int kPackBytes = 16;

// Neighbouring elements that one instruction loads or stores.
template <typename T, int Size>
struct alignas(sizeof(T) * Size) Pack {
  using Value = T;
  static constexpr int kSize = Size;

  __device__ static Pack Of(const float (&values)[Size]) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < Size; ++i) pack.Set(i, values[i]);
    return pack;
  }

  __device__ float operator[](int i) const { return static_cast<float>(values[i]); }
  __device__ void Set(int i, float value) { values[i] = static_cast<T>(value); }

  T values[Size];
};

template <typename P>
using Floats = Pack<float, P::kSize>;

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

// A pack as it was loaded, or zeros. The compiler would give each 16-bit element of a pack a
// register of its own, and wait for one load to do so before it starts the next.
template <typename P>
class Fetched {
 public:
  Fetched() = default;
  __device__ Fetched(const void* base, int64_t index)
      : bits_(static_cast<const Bits*>(base)[index]) {}

  __device__ P operator*() const {
    if constexpr (std::is_same_v<Bits, uint4>) {
      uint4 words = {bits_.x, bits_.y, bits_.z, bits_.w};
      // Keeps the words whole until here.
      asm volatile("" : "+r"(words.x), "+r"(words.y), "+r"(words.z), "+r"(words.w));
      return Load<P>(&words, 0);
    } else {
      return bits_;
    }
  }

 private:
  using Bits = std::conditional_t<sizeof(P) == sizeof(uint4), uint4, P>;

  Bits bits_ = {};
};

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

// Stores a pack's worth of values as e4m3, those beyond its range as its largest.
template <int Size>
__device__ void StoreFp8(const float (&values)[Size], void* base, int64_t index) {
  Pack<std::conditional_t<Size == 1, uint8_t, uint16_t>, (Size + 1) / 2> pairs;
#pragma unroll
  for (int i = 0; i < Size; i += 2) {
    pairs.values[i / 2] =
        __nv_cvt_float2_to_fp8x2({values[i], values[(i + 1) % Size]}, __NV_SATFINITE, __NV_E4M3);
  }
  Store(pairs, base, index);
}

// Every thread calls it before it touches global memory: see Launch.
__device__ inline void AwaitEarlierKernels() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;\ngriddepcontrol.wait;" ::: "memory");
#endif
}

__device__ inline int Thread() { return static_cast<int>(threadIdx.x); }
__device__ inline int Lane() { return Thread() % kLanes; }
__device__ inline int Warp() { return Thread() / kLanes; }
__device__ inline int64_t ThreadInGrid() { return int64_t{blockIdx.x} * kThreads + Thread(); }
__device__ inline int64_t WarpInGrid() { return int64_t{blockIdx.x} * kWarps + Warp(); }

// Where a row is in its batch.
struct RowPlace {
  __device__ RowPlace(const RowShape& shape, int64_t in_batch)
      : sample(in_batch / shape.sample_rows), row(in_batch - sample * shape.sample_rows) {}

  // Its first element among rows of that many.
  __device__ int64_t In(const Rows& rows, int64_t channels) const {
    return sample * rows.sample_stride + row * channels;
  }

  int64_t sample;
  int64_t row;
};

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

}  // namespace tessera::kernels::gpu
