// The kernels in which a thread makes one pack of the result.
#include <algorithm>

#include "worker/kernels/gpu/activations.h"
#include "worker/kernels/gpu/toolbox.h"

namespace tessera::kernels::gpu {
namespace {

template <typename P, Activation Kind>
__global__ void __launch_bounds__(kThreads) EpilogueKernel(EpilogueArguments arguments) {
  AwaitEarlierKernels();
  const int64_t channels = arguments.shape.channels;
  const int64_t columns = channels / P::kSize;
  const int64_t index = ThreadInGrid();
  if (index >= arguments.shape.rows * columns) return;
  const int64_t row = index / columns;
  const int64_t column = index - row * columns;
  const int64_t source = kIsGated<Kind> ? index + row * columns : index;
  const P x = Load<P>(arguments.x, source);
  const P second = kIsGated<Kind> ? Load<P>(arguments.x, source + columns) : P();

  const RowPlace place(arguments.shape, row);
  const auto read = [&](const void* base, int64_t first) {
    return base != nullptr ? Fetched<P>(base, first / P::kSize + column) : Fetched<P>();
  };
  const Fetched<P> gates = read(arguments.gate.data, place.sample * arguments.gate.stride);
  const P residual = *read(arguments.residual.data, place.In(arguments.residual, channels));
  const P gate = *gates;
  P y;
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) {
    const float factor = arguments.gate.data != nullptr ? gate[i] : 1;
    y.Set(i, Activated<Kind>(x[i], second[i]) * factor + residual[i]);
  }
  Store(y, arguments.y,
        place.In({arguments.y, arguments.y_sample_stride}, channels) / P::kSize + column);
}

template <typename P>
__global__ void __launch_bounds__(kThreads) AddBiasKernel(AddBiasArguments arguments) {
  AwaitEarlierKernels();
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

// Each block of values has `blocks_each` blocks of threads, which step through it.
template <typename P>
__global__ void __launch_bounds__(kThreads)
    CopyKernel(const __grid_constant__ CopyArguments arguments, int blocks_each) {
  AwaitEarlierKernels();
  const CopyArguments::Block& block = arguments.blocks[blockIdx.x / blocks_each];
  const int64_t columns = block.row_bytes / P::kSize;
  for (int64_t index = blockIdx.x % blocks_each * kThreads + Thread();
       index < block.batch * block.rows * columns; index += int64_t{blocks_each} * kThreads) {
    const int64_t line = index / columns;
    const int64_t sample = line / block.rows;
    const auto place = [&](const int64_t(&strides)[2]) {
      return (sample * strides[0] + (line - sample * block.rows) * strides[1]) / P::kSize + index -
             line * columns;
    };
    Store(block.from == nullptr ? P() : Load<P>(block.from, place(block.from_strides)), block.to,
          place(block.to_strides));
  }
}

template <typename T>
__global__ void __launch_bounds__(kThreads) SamplerKernel(SamplerArguments arguments) {
  AwaitEarlierKernels();
  const int64_t i = ThreadInGrid();
  if (i >= arguments.values) return;
  float prediction = Load<Pack<T, 1>>(arguments.prompted, i)[0];
  if (arguments.unprompted != nullptr) {
    const float unprompted = Load<Pack<T, 1>>(arguments.unprompted, i)[0];
    prediction = unprompted + arguments.guidance * (prediction - unprompted);
  }
  const float latent = arguments.latents[i];
  const float extra = arguments.extra != nullptr ? arguments.extra[i] : 0;
  const float(&by)[5] = arguments.weights;
  arguments.next[i] = by[0] * latent + by[1] * prediction + by[2] * extra;
  arguments.estimate[i] = by[3] * latent + by[4] * prediction;
}

}  // namespace

void ApplyEpilogue(const EpilogueArguments& arguments, Stream stream) {
  const RowShape& shape = arguments.shape;
  WithPack(shape.element,
           {shape.channels, arguments.gate.stride, arguments.residual.sample_stride,
            arguments.y_sample_stride},
           {arguments.x, arguments.gate.data, arguments.residual.data, arguments.y},
           [&](auto pack) {
             using P = decltype(pack);
             const Grid grid = {DivideUp(shape.rows * shape.channels / P::kSize, kThreads)};
             WithActivation(arguments.activation, [&](auto kind) {
               Launch(EpilogueKernel<P, decltype(kind)::value>, grid, stream, arguments);
             });
           });
}

void AddBias(const AddBiasArguments& arguments, Stream stream) {
  WithPack(arguments.element, {arguments.channels},
           {arguments.bias, arguments.residual, arguments.y}, [&](auto pack) {
             const int64_t packs = arguments.rows * arguments.channels / pack.kSize;
             Launch(AddBiasKernel<decltype(pack)>, {DivideUp(packs, kThreads)}, stream, arguments);
           });
}

void CopyBlocks(const CopyArguments& arguments, Stream stream) {
  constexpr int64_t kMostBlocksEach = 512;
  uint64_t places = 0;
  int64_t most_bytes = 0;
  for (int i = 0; i < arguments.count; ++i) {
    const CopyArguments::Block& block = arguments.blocks[i];
    places |= reinterpret_cast<uintptr_t>(block.to) | reinterpret_cast<uintptr_t>(block.from) |
              block.row_bytes | block.to_strides[0] | block.to_strides[1] | block.from_strides[0] |
              block.from_strides[1];
    most_bytes = std::max(most_bytes, block.batch * block.rows * block.row_bytes);
  }
  const auto launch = [&](auto pack) {
    const int64_t each = std::min(DivideUp(most_bytes, kThreads * pack.kSize), kMostBlocksEach);
    Launch(CopyKernel<decltype(pack)>, {each * arguments.count}, stream, arguments,
           static_cast<int>(each));
  };
  places % kPackBytes == 0 ? launch(Pack<uint8_t, kPackBytes>()) : launch(Pack<uint8_t, 1>());
}

void SamplerStep(const SamplerArguments& arguments, Stream stream) {
  WithPack(arguments.element, {}, {}, [&](auto pack) {
    Launch(SamplerKernel<typename decltype(pack)::Value>, {DivideUp(arguments.values, kThreads)},
           stream, arguments);
  });
}

}  // namespace tessera::kernels::gpu
