// The norms along a row.
#include "worker/kernels/gpu/row_share.h"
#include "worker/kernels/gpu/toolbox.h"

namespace tessera::kernels::gpu {
namespace {

// Holds 4096 channels of 16 bits.
using WideTeam = RowTeam<4, 4>;

// A team's row of a norm's operands.
template <typename P, typename Team>
class NormRow {
 public:
  __device__ explicit NormRow(const RowShape& shape)
      : place_(shape, Team::Row()), columns_(static_cast<int>(shape.channels / P::kSize)) {}

  __device__ RowShare<P, Team> Of(const Rows& rows) const {
    return {rows.data, place_.In(rows, columns_ * P::kSize), columns_};
  }
  __device__ RowShare<P, Team> Of(const PerSample<void>& values) const {
    return {values.data, place_.sample * values.stride, columns_};
  }

  // In packs, of a contiguous result.
  __device__ int64_t first() const { return Team::Row() * columns_; }

 private:
  RowPlace place_;
  int columns_;
};

// The variance is taken around the mean, which a difference of squares would lose.
template <typename P, typename Team>
__global__ void __launch_bounds__(Team::kBlockThreads, Team::kLeastBlocks)
    RowNormKernel(RowNormArguments arguments) {
  AwaitEarlierKernels();
  if (Team::Row() >= arguments.shape.rows) return;
  const NormRow<P, Team> row(arguments.shape);
  const RowShare<P, Team> share = row.Of(arguments.x);
  const RowShare<P, Team> scales = row.Of(arguments.scale);
  const RowShare<P, Team> shifts = row.Of(arguments.shift);

  const auto count = static_cast<float>(arguments.shape.channels);
  const float mean = arguments.centred ? share.Sum([](float x) { return x; }) / count : 0;
  const float squares = share.Sum([&](float x) { return (x - mean) * (x - mean); });
  const float per_deviation = rsqrtf(squares / count + arguments.epsilon);
  const auto normalise = [&](int column, const P& x, const P& scale, const P& shift) {
    Floats<P> y;
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) y.Set(i, (x[i] - mean) * per_deviation);
    if (arguments.weight != nullptr) {
      const P weight = Load<P>(arguments.weight, column);
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) y.Set(i, y[i] * weight[i]);
    }
#pragma unroll
    for (int i = 0; i < P::kSize; ++i)
      y.Set(i, y[i] * (scale[i] + arguments.scale_offset) + shift[i]);
    return y;
  };
  if (arguments.fp8_scales != nullptr) {
    share.Quantise(normalise, static_cast<uint8_t*>(arguments.y) + row.first() * P::kSize,
                   arguments.fp8_scales + Team::Row(), scales, shifts);
  } else {
    share.ForEach(
        [&](int column, const P& x, const P& scale, const P& shift) {
          Store(P::Of(normalise(column, x, scale, shift).values), arguments.y,
                row.first() + column);
        },
        scales, shifts);
  }
}

template <typename P, typename Team>
__global__ void __launch_bounds__(Team::kBlockThreads, Team::kLeastBlocks)
    AddNormalisedKernel(AddNormalisedArguments arguments) {
  AwaitEarlierKernels();
  if (Team::Row() >= arguments.shape.rows) return;
  const NormRow<P, Team> row(arguments.shape);
  const RowShare<P, Team> share = row.Of(arguments.x);
  const RowShare<P, Team> residuals = row.Of(arguments.residual);
  const RowShare<P, Team> gates = row.Of(arguments.gate);

  const float squares = share.Sum([](float x) { return x * x; });
  const float per_root =
      rsqrtf(squares / static_cast<float>(arguments.shape.channels) + arguments.epsilon);
  share.ForEach(
      [&](int column, const P& x, const P& residual, const P& gate) {
        const P weight = Load<P>(arguments.weight, column);
        P y;
#pragma unroll
        for (int i = 0; i < P::kSize; ++i) {
          const float opening = arguments.gate.data != nullptr ? tanhf(gate[i]) : 1;
          y.Set(i, residual[i] + opening * (x[i] * per_root * weight[i]));
        }
        Store(y, arguments.y, row.first() + column);
      },
      residuals, gates);
}

}  // namespace

void NormaliseRows(const RowNormArguments& arguments, Stream stream) {
  const RowShape& shape = arguments.shape;
  WithPack(
      shape.element,
      {shape.channels, arguments.x.sample_stride, arguments.scale.stride, arguments.shift.stride},
      {arguments.x.data, arguments.weight, arguments.scale.data, arguments.shift.data, arguments.y},
      [&](auto pack) {
        using P = decltype(pack);
        WithTeam<P, NarrowTeam, WideTeam>(shape.channels, [&](auto team) {
          Launch(RowNormKernel<P, decltype(team)>, team.ForEachOf(shape.rows), stream, arguments);
        });
      });
}

void AddNormalised(const AddNormalisedArguments& arguments, Stream stream) {
  const RowShape& shape = arguments.shape;
  WithPack(shape.element,
           {shape.channels, arguments.x.sample_stride, arguments.residual.sample_stride,
            arguments.gate.stride},
           {arguments.x.data, arguments.residual.data, arguments.weight, arguments.gate.data,
            arguments.y},
           [&](auto pack) {
             using P = decltype(pack);
             WithTeam<P, NarrowTeam, WideTeam>(shape.channels, [&](auto team) {
               Launch(AddNormalisedKernel<P, decltype(team)>, team.ForEachOf(shape.rows), stream,
                      arguments);
             });
           });
}

}  // namespace tessera::kernels::gpu
