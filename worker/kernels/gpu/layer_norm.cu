// A warp normalises a row in three passes: the mean, the variance around it, and the result.
#include "worker/kernels/gpu/row_share.h"
#include "worker/kernels/gpu/toolbox.h"

namespace tessera::kernels::gpu {
namespace {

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
