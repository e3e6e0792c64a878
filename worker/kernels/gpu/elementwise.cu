// The kernels in which a thread makes one pack of the result.
#include "worker/kernels/gpu/toolbox.h"

namespace tessera::kernels::gpu {
namespace {

__device__ float Gelu(float x) {
  constexpr float kRootOfHalf = 0.70710678118654752F;
  return 0.5F * x * (1 + erff(x * kRootOfHalf));
}

template <typename P>
__global__ void __launch_bounds__(kThreads) GegluKernel(GegluArguments arguments) {
  const int64_t columns = arguments.channels / P::kSize;
  const int64_t index = ThreadInGrid();
  if (index >= arguments.rows * columns) return;
  const int64_t source = index + index / columns * columns;  // x's rows are twice as long.
  const P value = Load<P>(arguments.x, source);
  const P gate = Load<P>(arguments.x, source + columns);
  P y;
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) y.Set(i, value[i] * Gelu(gate[i]));
  Store(y, arguments.y, index);
}

template <typename P>
__global__ void __launch_bounds__(kThreads) AddBiasKernel(AddBiasArguments arguments) {
  const int64_t columns = arguments.channels / P::kSize;
  const int64_t index = ThreadInGrid();
  if (index >= arguments.rows * columns) return;
  P y = Load<P>(arguments.y, index);
  const P residual = arguments.residual != nullptr ? Load<P>(arguments.residual, index) : P();
  const P bias = Load<P>(arguments.bias, index % columns);
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) y.Set(i, y[i] + bias[i] + residual[i]);
  Store(y, arguments.y, index);
}

}  // namespace

void Geglu(const GegluArguments& arguments, Stream stream) {
  WithPack(arguments.element, {arguments.channels}, {arguments.x, arguments.y}, [&](auto pack) {
    const int64_t packs = arguments.rows * arguments.channels / pack.kSize;
    Launch(GegluKernel<decltype(pack)>, DivideUp(packs, kThreads), stream, arguments);
  });
}

void AddBias(const AddBiasArguments& arguments, Stream stream) {
  WithPack(arguments.element, {arguments.channels},
           {arguments.bias, arguments.residual, arguments.y}, [&](auto pack) {
             const int64_t packs = arguments.rows * arguments.channels / pack.kSize;
             Launch(AddBiasKernel<decltype(pack)>, DivideUp(packs, kThreads), stream, arguments);
           });
}

}  // namespace tessera::kernels::gpu
