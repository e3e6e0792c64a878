// A warp normalises a row in three passes: the mean, the variance around it, and the result.
#include "worker/kernels/gpu/toolbox.h"

namespace tessera::kernels::gpu {
namespace {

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

template <typename P>
__global__ void __launch_bounds__(kThreads) LayerNormKernel(LayerNormArguments arguments) {
  const int64_t row = WarpInGrid();
  if (row >= arguments.rows) return;
  const int columns = static_cast<int>(arguments.channels / P::kSize);
  const auto count = static_cast<float>(arguments.channels);
  const RowShare<P> share(static_cast<const P*>(arguments.x) + row * columns, columns);

  float sum = 0;
  share.ForEach([&](int /*column*/, const P& x) {
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) sum += x[i];
  });
  const float mean = SumOverWarp(sum) / count;

  float squares = 0;
  share.ForEach([&](int /*column*/, const P& x) {
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) squares += (x[i] - mean) * (x[i] - mean);
  });
  const float scale = rsqrtf(SumOverWarp(squares) / count + arguments.epsilon);

  share.ForEach([&](int column, const P& x) {
    const P weight = Load<P>(arguments.weight, column);
    const P bias = Load<P>(arguments.bias, column);
    P y;
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) y.Set(i, (x[i] - mean) * scale * weight[i] + bias[i]);
    Store(y, arguments.y, row * columns + column);
  });
}

}  // namespace

void LayerNorm(const LayerNormArguments& arguments, Stream stream) {
  WithPack(arguments.element, {arguments.channels},
           {arguments.x, arguments.weight, arguments.bias, arguments.y}, [&](auto pack) {
             Launch(LayerNormKernel<decltype(pack)>, DivideUp(arguments.rows, kWarps), stream,
                    arguments);
           });
}

}  // namespace tessera::kernels::gpu
