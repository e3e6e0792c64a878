// A warp turns a row into fp8 in two passes: its largest magnitude, and the result.
#include <cuda_fp8.h>

#include "worker/kernels/gpu/row_share.h"
#include "worker/kernels/gpu/toolbox.h"

namespace tessera::kernels::gpu {
namespace {

template <typename P>
__global__ void __launch_bounds__(kThreads) QuantiseRowsKernel(QuantiseRowsArguments arguments) {
  const int64_t row = WarpInGrid();
  if (row >= arguments.rows) return;
  const int columns = static_cast<int>(arguments.channels / P::kSize);
  const RowShare<P> share(static_cast<const P*>(arguments.x) + row * columns, columns);

  // This passes over a NaN, which stays one in the result and so reaches the product anyway.
  const auto larger = [](float a, float b) { return fmaxf(a, b); };
  float largest = 0;
  share.ForEach([&](int /*column*/, const P& x) {
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) largest = larger(largest, fabsf(x[i]));
  });
  const float scale = larger(ReduceOverWarp(largest, larger) / kLargestFp8, kLeastFp8Scale);
  if (Lane() == 0) arguments.scales[row] = scale;

  share.ForEach([&](int column, const P& x) {
    Pack<__nv_fp8_e4m3, P::kSize> y;
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) y.Set(i, x[i] / scale);
    Store(y, arguments.values, row * columns + column);
  });
}

}  // namespace

void QuantiseRows(const QuantiseRowsArguments& arguments, Stream stream) {
  WithPack(arguments.element, {arguments.channels}, {arguments.x, arguments.values},
           [&](auto pack) {
             Launch(QuantiseRowsKernel<decltype(pack)>, DivideUp(arguments.rows, kWarps), stream,
                    arguments);
           });
}

}  // namespace tessera::kernels::gpu
