// The kernels in which a warp takes one row: norms along it, and quantising it.
#include "worker/kernels/gpu/row_share.h"
#include "worker/kernels/gpu/toolbox.h"

namespace tessera::kernels::gpu {
namespace {

// Writes a row as e4m3 with its scale. for_each(take) calls take(column, values) for the lane's
// share, and gives the same values twice.
template <int Size, typename ForEach>
__device__ void Quantise(const ForEach& for_each, void* values, int64_t first, float* scale) {
  // This passes over a NaN, which stays one in the result and so reaches the product anyway.
  const auto larger = [](float a, float b) { return fmaxf(a, b); };
  float largest = 0;
  for_each([&](int /*column*/, const float(&x)[Size]) {
#pragma unroll
    for (const float value : x) largest = larger(largest, fabsf(value));
  });
  const float unit = larger(ReduceOverWarp(largest, larger) / kLargestFp8, kLeastFp8Scale);
  if (Lane() == 0) *scale = unit;
  const float per_unit = 1 / unit;
  for_each([&](int column, const float(&x)[Size]) {
    float y[Size];
#pragma unroll
    for (int i = 0; i < Size; ++i) y[i] = x[i] * per_unit;
    StoreFp8(y, values, first + column);
  });
}

template <typename P, int Held>
__global__ void __launch_bounds__(kRowThreads) QuantiseRowsKernel(QuantiseRowsArguments arguments) {
  AwaitEarlierKernels();
  const int64_t row = RowOfWarp();
  if (row >= arguments.rows) return;
  const int columns = static_cast<int>(arguments.channels / P::kSize);
  const RowShare<P, Held> share(arguments.x, row * columns, columns);
  const auto for_each = [&](const auto& take) {
    share.ForEach([&](int column, const P& x) {
      float values[P::kSize];
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) values[i] = x[i];
      take(column, values);
    });
  };
  Quantise<P::kSize>(for_each, arguments.values, row * columns, arguments.scales + row);
}

// The variance is taken around the mean, which a difference of squares would lose.
template <typename P, int Held>
__global__ void __launch_bounds__(kRowThreads) RowNormKernel(RowNormArguments arguments) {
  AwaitEarlierKernels();
  const int64_t row = RowOfWarp();
  if (row >= arguments.rows) return;
  const int columns = static_cast<int>(arguments.channels / P::kSize);
  const int64_t sample = row / arguments.sample_rows;
  const auto own = [&](const PerSample<void>& of) {
    return RowShare<P, Held>(of.data, sample * of.stride / P::kSize, columns);
  };
  const RowShare<P, Held> share(arguments.x, row * columns, columns);
  const RowShare<P, Held> weights = own(arguments.weight);
  const RowShare<P, Held> biases = own(arguments.bias);

  const auto count = static_cast<float>(arguments.channels);
  const float mean = arguments.centred ? share.Sum([](float x) { return x; }) / count : 0;
  const float squares = share.Sum([&](float x) { return (x - mean) * (x - mean); });
  const float scale = rsqrtf(squares / count + arguments.epsilon);
  const auto for_each = [&](const auto& take) {
    share.ForEach(
        [&](int column, const P& x, const P& weight, const P& bias) {
          float y[P::kSize];
#pragma unroll
          for (int i = 0; i < P::kSize; ++i)
            y[i] = (x[i] - mean) * scale * (weight[i] + arguments.weight_offset) + bias[i];
          take(column, y);
        },
        weights, biases);
  };
  if (arguments.scales != nullptr) {
    Quantise<P::kSize>(for_each, arguments.y, row * columns, arguments.scales + row);
  } else {
    for_each([&](int column, const float(&y)[P::kSize]) {
      Store(P::Of(y), arguments.y, row * columns + column);
    });
  }
}

// A warp takes one section of a row.
template <typename P>
__global__ void __launch_bounds__(kRowThreads) QkNormKernel(QkNormArguments arguments) {
  using Rope = Pack<float, 4>;
  AwaitEarlierKernels();
  if (RowOfWarp() >= arguments.rows * arguments.sections) return;
  const int64_t row = RowOfWarp() / arguments.sections;
  const int64_t section = RowOfWarp() % arguments.sections;
  const int columns = static_cast<int>(arguments.channels / P::kSize);
  const int64_t first = row * arguments.row_stride / P::kSize + section * columns;
  const RowShare<P, 8> share(arguments.x, first, columns);
  const float squares = share.Sum([](float x) { return x * x; });
  const float scale = rsqrtf(squares / static_cast<float>(arguments.channels) + arguments.epsilon);

  share.ForEach([&](int column, const P& x) {
    const P weight = Load<P>(arguments.weight, section * columns + column);
    P y;
#pragma unroll
    for (int quad = 0; quad < P::kSize; quad += 4) {
      const Rope rope =
          arguments.rope == nullptr
              ? Rope{{1, 0, 1, 0}}
              : Load<Rope>(arguments.rope, ((row * columns + column) * P::kSize + quad) / 4);
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        const float real = x[quad + i] * scale * weight[quad + i];
        const float imaginary = x[quad + i + 1] * scale * weight[quad + i + 1];
        y.Set(quad + i, real * rope[i] - imaginary * rope[i + 1]);
        y.Set(quad + i + 1, real * rope[i + 1] + imaginary * rope[i]);
      }
    }
    Store(y, arguments.x, first + column);
  });
}

// Calls body(held) with the packs that a lane should hold: `Many` if five are too few.
template <typename P, int Many, typename Body>
void WithHeld(int64_t channels, const Body& body) {
  constexpr int kFew = 5;
  if constexpr (P::kSize == 8) {
    if (channels > int64_t{kFew} * kLanes * P::kSize)
      return body(std::integral_constant<int, Many>());
  }
  body(std::integral_constant<int, kFew>());
}

}  // namespace

void QuantiseRows(const QuantiseRowsArguments& arguments, Stream stream) {
  WithPack(arguments.element, {arguments.channels}, {arguments.x, arguments.values},
           [&](auto pack) {
             using P = decltype(pack);
             WithHeld<P, 20>(arguments.channels, [&](auto held) {
               Launch(QuantiseRowsKernel<P, decltype(held)::value>, WarpForEachRow(arguments.rows),
                      stream, arguments);
             });
           });
}

void NormaliseRows(const RowNormArguments& arguments, Stream stream) {
  WithPack(arguments.element, {arguments.channels, arguments.weight.stride, arguments.bias.stride},
           {arguments.x, arguments.weight.data, arguments.bias.data, arguments.y}, [&](auto pack) {
             using P = decltype(pack);
             WithHeld<P, 8>(arguments.channels, [&](auto held) {
               Launch(RowNormKernel<P, decltype(held)::value>, WarpForEachRow(arguments.rows),
                      stream, arguments);
             });
           });
}

void NormaliseQk(const QkNormArguments& arguments, Stream stream) {
  WithPack(arguments.element, {}, {}, [&](auto pack) {
    if constexpr (decltype(pack)::kSize > 1) {
      Launch(QkNormKernel<decltype(pack)>, WarpForEachRow(arguments.rows * arguments.sections),
             stream, arguments);
    }
  });
}

}  // namespace tessera::kernels::gpu
