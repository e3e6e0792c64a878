#pragma once

#include "worker/kernels/gpu/toolbox.h"

namespace tessera::kernels::gpu {

// Blocks are small, so that a few hundred rows reach every multiprocessor.
inline constexpr int kRowThreads = 64;

inline Grid WarpForEachRow(int64_t rows) {
  return {.blocks = DivideUp(rows, kRowThreads / kLanes), .threads = kRowThreads};
}
__device__ inline int64_t RowOfWarp() {
  return int64_t{blockIdx.x} * (kRowThreads / kLanes) + Warp();
}

// A lane's share of a row. The first `Held` packs stay in registers, and any others are read again
// each time. Five hold 1280 channels of 16 bits.
template <typename P, int Held>
class RowShare {
 public:
  __device__ RowShare(const void* base, int64_t first, int columns)
      : row_(static_cast<const P*>(base) + first), columns_(columns) {
#pragma unroll
    for (int k = 0; k < Held; ++k) {
      const int column = k * kLanes + Lane();
      held_[k] = column < columns_ ? Load<P>(row_, column) : P();
    }
  }

  // Calls visit(column, pack, those of `others` in that column).
  template <typename Visit, typename... Others>
  __device__ void ForEach(const Visit& visit, const Others&... others) const {
#pragma unroll
    for (int k = 0; k < Held; ++k) {
      const int column = k * kLanes + Lane();
      if (column < columns_) visit(column, held_[k], others.held_[k]...);
    }
#pragma unroll 1
    for (int column = Held * kLanes + Lane(); column < columns_; column += kLanes) {
      visit(column, Load<P>(row_, column), Load<P>(others.row_, column)...);
    }
  }

  // Of term(value) over the whole row. Every lane must call it.
  template <typename Term>
  __device__ float Sum(const Term& term) const {
    float sum = 0;
    ForEach([&](int /*column*/, const P& x) {
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) sum += term(x[i]);
    });
    return SumOverWarp(sum);
  }

 private:
  const P* row_;
  int columns_;
  P held_[Held];
};

}  // namespace tessera::kernels::gpu
