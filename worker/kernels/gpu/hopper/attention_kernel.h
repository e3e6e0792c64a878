// Attention with an online softmax (Dao et al., NeurIPS 2022). Each warpgroup of a block takes 64
// queries of one head, and all read the same keys and values from a ring of stages. A warpgroup
// multiplies and takes exponentials by turns, and the others on its multiprocessor fill the gaps.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "worker/kernels/gpu/hopper/attention.h"
#include "worker/kernels/gpu/hopper/instructions.h"

namespace tessera::kernels::gpu::hopper {

inline constexpr int kHeadBytes = 2 * Attention::kHeadSize;

template <int Groups, int Keys, int Stages, int Resident>
struct AttentionShape {
  static constexpr int kGroups = Groups;
  static constexpr int kKeys = Keys;  // In a stage.
  static constexpr int kStages = Stages;
  static constexpr int kResident = Resident;  // Blocks on a multiprocessor.

  // Shared memory holds the queries, the stages, and the barriers.
  static constexpr int kGroupBytes = 64 * kHeadBytes;
  static constexpr int kStagesAt = Groups * kGroupBytes;
  static constexpr int kStageBytes = 2 * Keys * kHeadBytes;
  static constexpr int kBarriersAt = kStagesAt + Stages * kStageBytes;
  static constexpr int kBytes = kBarriersAt + 2 * Stages * 8;
};

struct AttentionPlan {
  CUtensorMap queries;  // [batch, tokens, bytes]
  CUtensorMap keys;
  Attention attention;
  int query_tiles;
};

template <Operand Type>
__device__ uint32_t NarrowPair(float first, float second) {
  if constexpr (Type == Operand::kBf16) {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(first, second);
    return reinterpret_cast<const uint32_t&>(pair);
  } else {
    const __half2 pair = __floats2half2_rn(first, second);
    return reinterpret_cast<const uint32_t&>(pair);
  }
}

// Over the four lanes that hold one row.
template <typename Combine>
__device__ float OverRow(float value, const Combine& combine) {
  value = combine(value, __shfl_xor_sync(0xffffffff, value, 1));
  return combine(value, __shfl_xor_sync(0xffffffff, value, 2));
}

// A thread's share of two queries' softmax, and of their weighted sums of the values.
template <int Keys, Operand Type>
class Softmax {
 public:
  // Adds the bias, and hides what lies past the last key.
  __device__ void Mask(const Attention& attention, int sample, int first_key) {
    using Value = std::conditional_t<Type == Operand::kBf16, __nv_bfloat16, __half>;
    const auto* bias = static_cast<const Value*>(attention.key_bias.data);
    const int own = first_key + threadIdx.x % 4 * 2;
    const int left = static_cast<int>(attention.keys.count) - own;
    if (bias != nullptr) {
      bias += sample * attention.key_bias.stride + own;
#pragma unroll
      for (int i = 0; i < Keys / 4; ++i) {
        const int key = i / 2 * 8 + i % 2;
        const float added = key < left ? kRootOfHeadSize * static_cast<float>(bias[key]) : 0;
        scores[i / 2 * 4 + i % 2] += added;
        scores[i / 2 * 4 + i % 2 + 2] += added;
      }
    }
#pragma unroll
    for (int i = 0; i < Keys / 2; ++i) {
      if (i / 4 * 8 + i % 2 >= left) scores[i] = -INFINITY;
    }
  }

  // Turns the scores into weights, and scales what has been summed to their new maximum.
  __device__ void Weigh() {
    constexpr float kScale = 1.4426950409F / kRootOfHeadSize;
    float offsets[2];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float largest = largest_[row];
#pragma unroll
      for (int i = 2 * row; i < Keys / 2; i += 4)
        largest = fmaxf(largest, fmaxf(scores[i], scores[i + 1]));
      largest = OverRow(largest, [](float a, float b) { return fmaxf(a, b); });
      const float kept = Exp2((largest_[row] - largest) * kScale);
      largest_[row] = largest;
      offsets[row] = -largest * kScale;
      totals_[row] *= kept;
#pragma unroll
      for (int i = 2 * row; i < 32; i += 4) {
        sums[i] *= kept;
        sums[i + 1] *= kept;
      }
    }
#pragma unroll
    for (int pair = 0; pair < Keys / 4; ++pair) {
      const float first = Exp2(fmaf(scores[2 * pair], kScale, offsets[pair % 2]));
      const float second = Exp2(fmaf(scores[2 * pair + 1], kScale, offsets[pair % 2]));
      totals_[pair % 2] += first + second;
      weights[pair / 4][pair % 4] = NarrowPair<Type>(first, second);
    }
  }

  // The warp's 16 results, to rows of 128 bytes whose eighths are swizzled.
  __device__ void Stage(uint32_t rows) const {
    const int lane = threadIdx.x % 32;
    const auto add = [](float a, float b) { return a + b; };
    const float shares[2] = {1 / OverRow(totals_[0], add), 1 / OverRow(totals_[1], add)};
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      uint32_t pairs[4];
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const float* pair = sums + 8 * quarter + 2 * k;
        pairs[k] = NarrowPair<Type>(pair[0] * shares[k % 2], pair[1] * shares[k % 2]);
      }
      StoreMatrices(rows + lane % 16 * kHeadBytes + ((2 * quarter + lane / 16) ^ lane % 8) * 16,
                    pairs);
    }
  }

  float scores[Keys / 2];
  uint32_t weights[Keys / 16][4];
  float sums[32] = {};

 private:
  static constexpr float kRootOfHeadSize = 8;

  float largest_[2] = {-INFINITY, -INFINITY};
  float totals_[2] = {};
};

template <typename Shape, Operand Type>
__global__ void __launch_bounds__(Shape::kGroups* kGroupThreads, Shape::kResident)
    AttentionKernel(const __grid_constant__ AttentionPlan plan) {
  extern __shared__ __align__(1024) uint8_t shared[];
  const Attention& attention = plan.attention;
  const uint32_t base = __cvta_generic_to_shared(shared);
  const int heads = static_cast<int>(attention.heads);
  const int first_query = blockIdx.x % plan.query_tiles * 64 * Shape::kGroups;
  const int head = blockIdx.x / plan.query_tiles % heads;
  const int sample = blockIdx.x / plan.query_tiles / heads;
  const int rounds = (static_cast<int>(attention.keys.count) + Shape::kKeys - 1) / Shape::kKeys;
  // The shuffle tells the compiler that a warp's lanes agree.
  const int warp = __shfl_sync(0xffffffff, threadIdx.x / 32, 0);
  const int lane = threadIdx.x % 32;

  const auto keys = [&](int round) {
    return base + Shape::kStagesAt + round % Shape::kStages * Shape::kStageBytes;
  };
  const auto values = [&](int round) { return keys(round) + Shape::kStageBytes / 2; };
  const auto full = [&](int round) {
    return Barrier{base + Shape::kBarriersAt + round % Shape::kStages * 16};
  };
  const auto empty = [&](int round) { return Barrier{full(round).address + 8}; };
  const auto load = [&](int round) {
    full(round).ArriveExpecting(Shape::kStageBytes + (round == 0 ? Shape::kStagesAt : 0));
    if (round == 0) LoadBox(base, plan.queries, full(0), head * kHeadBytes, first_query, sample);
    const int first = round * Shape::kKeys;
    LoadBox(keys(round), plan.keys, full(round), head * kHeadBytes, first, sample);
    LoadBox(values(round), plan.keys, full(round), (heads + head) * kHeadBytes, first, sample);
  };

  if (threadIdx.x == 0) {
    PrefetchMap(plan.queries);
    PrefetchMap(plan.keys);
    for (int stage = 0; stage < Shape::kStages; ++stage) {
      full(stage).Init(1);
      empty(stage).Init(4 * Shape::kGroups);
    }
    PublishBarriers();
  }
  __syncthreads();
  LetLaterKernelsStart();
  AwaitEarlierKernels();
  if (threadIdx.x == 0) {
    for (int round = 0; round < min(rounds, Shape::kStages); ++round) load(round);
  }

  Softmax<Shape::kKeys, Type> softmax;
  const uint64_t queries = MatrixAt(base + warp / 4 * Shape::kGroupBytes);
#pragma unroll 1
  for (int round = 0; round < rounds; ++round) {
    __syncwarp();
    full(round).Await(round / Shape::kStages % 2);
    BeginProducts();
    StartFreshProduct<Type>(softmax.scores, queries, MatrixAt(keys(round)));
#pragma unroll
    for (int at = 32; at < kHeadBytes; at += 32) {
      StartProduct<Type>(softmax.scores, queries + at / 16, MatrixAt(keys(round)) + at / 16,
                         /*adds=*/true);
    }
    CommitProducts();
    AwaitProducts<0>();
    Settle(softmax.scores);

    if (round + 1 == rounds || attention.key_bias.data != nullptr)
      softmax.Mask(attention, sample, round * Shape::kKeys);
    softmax.Weigh();
    Settle(softmax.sums);

    BeginProducts();
#pragma unroll
    for (int k = 0; k < Shape::kKeys / 16; ++k)
      StartWeightedSum<Type>(softmax.sums, softmax.weights[k],
                             MatrixAt(values(round)) + k * kHeadBytes);
    CommitProducts();
    AwaitProducts<0>();
    Settle(softmax.sums);
    if (lane == 0) empty(round).Arrive();
    // With stages to spare, a round late: by then the other warpgroups have left that one too.
    const int freed = Shape::kGroups > 1 && Shape::kStages > 2 ? round - 1 : round;
    if (threadIdx.x == 0 && freed >= 0 && freed + Shape::kStages < rounds) {
      empty(freed).Await(freed / Shape::kStages % 2);
      load(freed + Shape::kStages);
    }
  }

  // The results take the place of the queries.
  __syncwarp();
  __syncthreads();
  softmax.Stage(base + warp * 16 * kHeadBytes);
  __syncwarp();
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    const int row = warp * 16 + 4 * k + lane / 8;
    const int64_t query = first_query + row;
    if (query >= attention.queries.count) continue;
    static_cast<uint4*>(
        attention.y)[((sample * attention.queries.count + query) * heads + head) * 8 + lane % 8] =
        reinterpret_cast<const uint4*>(shared)[row * 8 + (lane % 8 ^ row % 8)];
  }
}

}  // namespace tessera::kernels::gpu::hopper
