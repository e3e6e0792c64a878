// The PTX instructions of sm_90a that the kernels use. Shared memory goes by its 32-bit address.
#pragma once

#include <cuda.h>

#include <cstdint>

namespace tessera::kernels::gpu::hopper {

inline constexpr int kGroupThreads = 128;  // A warpgroup.

enum class Operand : uint8_t { kFp16, kBf16, kE4m3 };

// See Launch.
__device__ inline void LetLaterKernelsStart() { asm volatile("griddepcontrol.launch_dependents;"); }
__device__ inline void AwaitEarlierKernels() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

__device__ inline float Exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

// A barrier in shared memory. Its phase ends once it has had its arrivals and its expected bytes.
struct Barrier {
  __device__ void Init(uint32_t arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals));
  }
  __device__ void Arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  __device__ void ArriveExpecting(uint32_t bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  // At the barrier with this address in another block of the cluster, or in this one.
  __device__ void ArriveIn(uint32_t block) const {
    asm volatile(
        "{.reg .b32 there;\n"
        "mapa.shared::cluster.u32 there, %0, %1;\n"
        "mbarrier.arrive.shared::cluster.b64 _, [there];}" ::"r"(address),
        "r"(block)
        : "memory");
  }
  // For the end of the latest phase of this parity. A new barrier has just ended an odd one.
  __device__ void Await(uint32_t parity) const {
    asm volatile(
        "{.reg .pred ended;\n"
        "AGAIN: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
        "@!ended bra AGAIN;}" ::"r"(address),
        "r"(parity)
        : "memory");
  }

  uint32_t address;
};

__device__ inline void PublishBarriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// Orders nothing but the barriers that have been published.
__device__ inline void MeetCluster() {
  asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::: "memory");
}

__device__ inline void SyncCluster() {
  asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
}

// The block's numbered barriers, for `threads` of its threads. __syncthreads has number 0.
__device__ inline void SyncAt(int number, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
}
__device__ inline void PassAt(int number, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

// The copy engine's loads. Each counts its whole box's bytes at `done`, and gives zeros for what
// lies outside the tensor.

__device__ inline void PrefetchMap(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Into the L2 cache only.
__device__ inline void PrefetchBox(const CUtensorMap& map, int x, int y, int z) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map), "r"(x),
               "r"(y), "r"(z)
               : "memory");
}

__device__ inline void LoadBox(uint32_t to, const CUtensorMap& map, Barrier done, int x, int y,
                               int z) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5}], [%2];" ::"r"(to),
      "l"(&map), "r"(done.address), "r"(x), "r"(y), "r"(z)
      : "memory");
}

// To the same place in both blocks of a cluster.
__device__ inline void LoadBoxForPair(uint32_t to, const CUtensorMap& map, Barrier done, int x,
                                      int y, int z) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%3, %4, %5}], [%2], %6;" ::"r"(to),
      "l"(&map), "r"(done.address), "r"(x), "r"(y), "r"(z), "h"(uint16_t{0b11})
      : "memory");
}

// One tap of a filter at consecutive output pixels, from the one whose window starts at (x, y).
__device__ inline void LoadTap(uint32_t to, const CUtensorMap& map, Barrier done, int channel,
                               int x, int y, int sample, uint16_t tap_x, uint16_t tap_y) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
      "l"(&map), "r"(done.address), "r"(channel), "r"(x), "r"(y), "r"(sample), "h"(tap_x),
      "h"(tap_y)
      : "memory");
}

// A warp stores four 8x8 matrices of 16 bits. Lane i gives the address of the i-th of their rows.
__device__ inline void StoreMatrices(uint32_t row, const uint32_t (&pairs)[4]) {
  asm volatile("stmatrix.sync.aligned.x4.m8n8.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
               "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
               : "memory");
}

// Describes rows of 128 bytes as the copy engine swizzles them, in groups of eight.
__device__ inline uint64_t MatrixAt(uint32_t address) {
  constexpr uint64_t kSwizzled = uint64_t{1} << 62;
  constexpr uint64_t kGroupStride = uint64_t{1024 / 16} << 32;
  return kSwizzled | kGroupStride | (address & 0x3ffff) / 16;
}

__device__ inline void BeginProducts() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void CommitProducts() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
template <int Unfinished>
__device__ void AwaitProducts() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Unfinished) : "memory");
}

// Keeps the compiler from reading sums before the wait that precedes this.
template <int Size>
__device__ void Settle(float (&sums)[Size]) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

// clang-format off
#define TESSERA_NAMES_32 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15" \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define TESSERA_NAMES_40 TESSERA_NAMES_32 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define TESSERA_NAMES_64 TESSERA_NAMES_40 \
  ", %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55" \
  ", %56, %57, %58, %59, %60, %61, %62, %63"
#define TESSERA_NAMES_80 TESSERA_NAMES_64 \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define TESSERA_NAMES_128 TESSERA_NAMES_80 \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95" \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define TESSERA_SUMS_8(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3]), \
  "+f"(sums[i + 4]), "+f"(sums[i + 5]), "+f"(sums[i + 6]), "+f"(sums[i + 7])
#define TESSERA_SUMS_16(i) TESSERA_SUMS_8(i), TESSERA_SUMS_8(i + 8)
#define TESSERA_SUMS_32 TESSERA_SUMS_16(0), TESSERA_SUMS_16(16)
#define TESSERA_SUMS_40 TESSERA_SUMS_32, TESSERA_SUMS_8(32)
#define TESSERA_SUMS_64 TESSERA_SUMS_32, TESSERA_SUMS_16(32), TESSERA_SUMS_16(48)
#define TESSERA_SUMS_80 TESSERA_SUMS_64, TESSERA_SUMS_16(64)
#define TESSERA_SUMS_128 TESSERA_SUMS_80, TESSERA_SUMS_16(80), TESSERA_SUMS_16(96), TESSERA_SUMS_16(112)

#define TESSERA_WGMMA(size, shape, matrices, keeps, transposes)                             \
  asm volatile("{.reg .pred keeps;\nsetp.ne.b32 keeps, " keeps ", 0;\n"                     \
               "wgmma.mma_async.sync.aligned.m64" shape " {" TESSERA_NAMES_##size "}, "     \
               matrices ", keeps, 1, 1" transposes ";}"                                     \
               : TESSERA_SUMS_##size : "l"(a), "l"(b), "r"(int{adds}))

// A warpgroup starts sums = a b' (+ sums), of 64 rows and 32 bytes of each. A thread holds two
// neighbours in every eight columns, of two rows that are eight apart.
#define TESSERA_DEFINE_PRODUCT(columns, size, matrices, keeps)                              \
  template <Operand Type>                                                                   \
  __device__ void StartProduct(float (&sums)[size], uint64_t a, uint64_t b, bool adds) {    \
    if constexpr (Type == Operand::kFp16) {                                                 \
      TESSERA_WGMMA(size, "n" #columns "k16.f32.f16.f16", matrices, keeps, ", 0, 0");       \
    } else if constexpr (Type == Operand::kBf16) {                                          \
      TESSERA_WGMMA(size, "n" #columns "k16.f32.bf16.bf16", matrices, keeps, ", 0, 0");     \
    } else {                                                                                \
      TESSERA_WGMMA(size, "n" #columns "k32.f32.e4m3.e4m3", matrices, keeps, "");           \
    }                                                                                       \
  }

#define TESSERA_WEIGHTED_SUM(type)                                                          \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type                  \
               " {" TESSERA_NAMES_32 "}, {%32, %33, %34, %35}, %36, 1, 1, 1, 1;"            \
               : TESSERA_SUMS_32 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))
// clang-format on

// Starts sums += a b. `a` is 16 columns, held as a product's sums are, and b is 16 rows of 64.
template <Operand Type>
__device__ void StartWeightedSum(float (&sums)[32], const uint32_t (&a)[4], uint64_t b) {
  if constexpr (Type == Operand::kFp16) {
    TESSERA_WEIGHTED_SUM("f16");
  } else {
    TESSERA_WEIGHTED_SUM("bf16");
  }
}

TESSERA_DEFINE_PRODUCT(64, 32, "%32, %33", "%34")
TESSERA_DEFINE_PRODUCT(80, 40, "%40, %41", "%42")
TESSERA_DEFINE_PRODUCT(128, 64, "%64, %65", "%66")
TESSERA_DEFINE_PRODUCT(160, 80, "%80, %81", "%82")
TESSERA_DEFINE_PRODUCT(256, 128, "%128, %129", "%130")

// StartProduct that does not add, and so lets the compiler use the sums' registers until then.
template <Operand Type, int Size>
__device__ void StartFreshProduct(float (&sums)[Size], uint64_t a, uint64_t b) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "=f"(sum));
  StartProduct<Type>(sums, a, b, /*adds=*/false);
}

}  // namespace tessera::kernels::gpu::hopper
