// The product's kernel. A block stays on its multiprocessor and takes one tile of y after another.
// One thread has the copy engine fill a ring of stages with slices of x and of the weight, while
// two warpgroups multiply them. A convolution differs only in how x is read: tap by tap.
#pragma once

#include "worker/kernels/gpu/hopper/epilogue.h"
#include "worker/kernels/gpu/hopper/instructions.h"
#include "worker/kernels/gpu/hopper/tiles.h"

namespace tessera::kernels::gpu::hopper {

// A place in the ring of stages.
template <typename Shape>
class Ring {
 public:
  __device__ explicit Ring(uint32_t shared) : shared_(shared) {}

  __device__ uint32_t x() const { return shared_ + stage_ * Shape::kStageBytes; }
  __device__ uint32_t weight() const { return x() + Shape::kRows * kSliceBytes; }
  __device__ Barrier full() const { return {shared_ + Shape::kBarriersAt + stage_ * 16}; }
  __device__ Barrier empty() const { return {full().address + 8}; }
  __device__ uint32_t parity() const { return parity_; }

  __device__ void Next() {
    if (++stage_ < Shape::kStages) return;
    stage_ = 0;
    parity_ ^= 1;
  }
  __device__ void Skip(uint32_t stages) {
    parity_ ^= (stage_ + stages) / Shape::kStages % 2;
    stage_ = (stage_ + stages) % Shape::kStages;
  }

 private:
  uint32_t shared_;
  uint32_t stage_ = 0;
  uint32_t parity_ = 0;
};

__device__ inline int FirstTile(const Plan& plan) { return blockIdx.x >> (plan.cluster - 1); }
__device__ inline int TileStride(const Plan& plan) { return gridDim.x >> (plan.cluster - 1); }

template <typename Shape>
__device__ void LoadTiles(const Plan& plan, Ring<Shape> ring) {
  constexpr int kHalfBytes = Shape::kColumns / 2 * kSliceBytes;
  const Window& window = plan.product.window;
  const int block = blockIdx.x & (plan.cluster - 1);
  Tile tile(plan, FirstTile(plan), Shape::kRows);
  // The weight is far off in memory, and need not wait for the kernel that makes x.
  for (int slice = 0; slice < min(plan.slices, Shape::kStages); ++slice) {
    for (int half = block; half < 2; half += plan.cluster)
      PrefetchBox(plan.weight, slice * kSliceBytes, 0, tile.weight_row + half * plan.second_half);
  }
  AwaitEarlierKernels();

  for (int index = FirstTile(plan); index < plan.tiles(); index += TileStride(plan)) {
    tile = Tile(plan, index, Shape::kRows);
    const int row = tile.row < plan.product.rows ? tile.row : 0;
    int x = 0;
    int y = 0;
    int sample = 0;
    if (window.side > 0) {
      const int width = static_cast<int>(window.out_width);
      const int height = static_cast<int>(window.out_height);
      x = static_cast<int>(row % width * window.stride - window.left);
      y = static_cast<int>(row / width % height * window.stride - window.top);
      sample = row / width / height;
    }
    for (int tap = 0; tap < plan.side * plan.side; ++tap) {
      const int tap_x = tap % plan.side + tile.phase % 2;
      const int tap_y = tap / plan.side + tile.phase / 2;
      for (int at = 0; at < plan.slices * kSliceBytes; at += kSliceBytes, ring.Next()) {
        ring.empty().Await(ring.parity() ^ 1);
        ring.full().ArriveExpecting(Shape::kStageBytes);
        if (window.side > 0) {
          LoadTap(ring.x(), plan.x, ring.full(), at, x, y, sample, tap_x, tap_y);
        } else {
          LoadBox(ring.x(), plan.x, ring.full(), at, 0, row);
        }
        if (plan.cluster == 2) {
          LoadBoxForPair(ring.weight() + block * kHalfBytes, plan.weight, ring.full(), at, tap,
                         tile.weight_row + block * plan.second_half);
        } else {
          LoadBox(ring.weight(), plan.weight, ring.full(), at, tap, tile.weight_row);
          LoadBox(ring.weight() + kHalfBytes, plan.weight, ring.full(), at, tap,
                  tile.weight_row + plan.second_half);
        }
      }
    }
  }
}

template <typename Shape, Operand Type>
__device__ void MultiplyTiles(const Plan& plan, Ring<Shape> ring, int group, uint8_t* shared) {
  constexpr int kTurnBarriers = 3;  // And 4. The epilogues have 1 and 2.
  constexpr int kSlabBytes = 64 * kSliceBytes;
  const int slices = plan.side * plan.side * plan.slices;
  const int stride = TileStride(plan);
  const uint32_t own_rows = Shape::kAlternates ? 0 : group * Shape::kSlabs * kSlabBytes;
  const auto release = [&](Barrier empty) {
    if (threadIdx.x % 32 < plan.cluster) empty.ArriveIn(threadIdx.x % 32);
  };
  int index = FirstTile(plan);
  if (Shape::kAlternates && group == 1) {
    index += stride;
    ring.Skip(slices);
  }
  AwaitEarlierKernels();

  for (; index < plan.tiles(); index += Shape::kAlternates ? 2 * stride : stride) {
    Epilogue<Shape, Type> epilogue(plan, Tile(plan, index, Shape::kRows), group, shared);
    if (Shape::kAlternates && index >= stride) SyncAt(kTurnBarriers + group, 2 * kGroupThreads);
    typename Epilogue<Shape, Type>::Sums sums;
    Barrier previous = {};
#pragma unroll 1
    for (int slice = 0; slice < slices; ++slice, ring.Next()) {
      const uint64_t x = MatrixAt(ring.x() + own_rows);
      const uint64_t weight = MatrixAt(ring.weight());
      ring.full().Await(ring.parity());
      BeginProducts();
#pragma unroll
      for (int at = 0; at < kSliceBytes; at += 32) {
#pragma unroll
        for (int slab = 0; slab < Shape::kSlabs; ++slab) {
          StartProduct<Type>(sums[slab], x + (slab * kSlabBytes + at) / 16, weight + at / 16,
                             /*adds=*/slice > 0 || at > 0);
        }
      }
      CommitProducts();
      AwaitProducts<1>();
      if (slice > 0) release(previous);
      previous = ring.empty();
    }
    if constexpr (Shape::kAlternates) {
      if (index + stride < plan.tiles()) PassAt(kTurnBarriers + 1 - group, 2 * kGroupThreads);
      ring.Skip(slices);
    }
    AwaitProducts<0>();
#pragma unroll
    for (auto& slab : sums) Settle(slab);
    release(previous);
    epilogue.Store(sums);
  }
}

template <typename Shape, Operand Type>
__global__ void __launch_bounds__(kBlockThreads, 1)
    ProductKernel(const __grid_constant__ Plan plan) {
  extern __shared__ __align__(1024) uint8_t shared[];
  const Ring<Shape> ring(__cvta_generic_to_shared(shared));
  // The shuffle tells the compiler that a warp's lanes agree.
  const int group = __shfl_sync(0xffffffff, threadIdx.x / kGroupThreads, 0);
  if (threadIdx.x == 0) {
    PrefetchMap(plan.x);
    PrefetchMap(plan.weight);
  } else if (threadIdx.x >= 32 && threadIdx.x < 32 + Shape::kStages) {
    Ring<Shape> own = ring;
    own.Skip(threadIdx.x - 32);
    own.full().Init(1);
    own.empty().Init((Shape::kAlternates ? 4 : 8) * plan.cluster);  // Each warp that reads it.
    PublishBarriers();
  }
  __syncthreads();
  if (plan.cluster == 2) MeetCluster();
  LetLaterKernelsStart();

  if (group == 0) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == 0) LoadTiles(plan, ring);
    __syncwarp();
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    MultiplyTiles<Shape, Type>(plan, ring, group - 1, shared);
  }
  // The other block may still arrive at this one's barriers.
  if (plan.cluster == 2) SyncCluster();
}

}  // namespace tessera::kernels::gpu::hopper
