#pragma once

#include "worker/kernels/gpu/toolbox.h"

namespace tessera::kernels::gpu {

// A lane's share of a row. The first packs stay in registers, which is all of them for 1280
// channels of 16 bits, and any others are read again in each pass.
template <typename P>
class RowShare {
 public:
  __device__ RowShare(const P* row, int columns) : row_(row), columns_(columns) {
#pragma unroll
    for (int k = 0; k < kHeld; ++k) {
      const int column = k * kLanes + Lane();
      held_[k] = column < columns_ ? Load<P>(row_, column) : P();
    }
  }

  // Calls visit(column, pack).
  template <typename Visit>
  __device__ void ForEach(const Visit& visit) const {
#pragma unroll
    for (int k = 0; k < kHeld; ++k) {
      const int column = k * kLanes + Lane();
      if (column < columns_) visit(column, held_[k]);
    }
#pragma unroll 1
    for (int column = kHeld * kLanes + Lane(); column < columns_; column += kLanes) {
      visit(column, Load<P>(row_, column));
    }
  }

 private:
  static constexpr int kHeld = 5;

  const P* row_;
  int columns_;
  P held_[kHeld];
};

}  // namespace tessera::kernels::gpu
