// The RMS norms of queries and keys, with RoPE, in place.
#include "worker/kernels/gpu/row_share.h"
#include "worker/kernels/gpu/toolbox.h"

namespace tessera::kernels::gpu {
namespace {

// A warp takes a token's queries, or its keys.
using SectionTeam = RowTeam<1, 8>;

// The cosine and the sine for each pair of a pack's channels.
template <typename P>
class Turns {
 public:
  // Those that start `first` floats after `rope`. If that is null, they turn nothing.
  __device__ Turns(const float* rope, int64_t first) {
#pragma unroll
    for (int i = 0; i < P::kSize / 4; ++i)
      quads_[i] = rope == nullptr ? Quad{{1, 0, 1, 0}} : Load<Quad>(rope, first / 4 + i);
  }

  // Of x times `scale` and the weight.
  __device__ P Apply(const P& x, float scale, const P& weight) const {
    P y;
#pragma unroll
    for (int i = 0; i < P::kSize; i += 2) {
      const float cosine = quads_[i / 4][i % 4];
      const float sine = quads_[i / 4][i % 4 + 1];
      const float real = x[i] * scale * weight[i];
      const float imaginary = x[i + 1] * scale * weight[i + 1];
      y.Set(i, real * cosine - imaginary * sine);
      y.Set(i + 1, real * sine + imaginary * cosine);
    }
    return y;
  }

 private:
  using Quad = Pack<float, 4>;

  Quad quads_[P::kSize / 4];
};

template <typename P>
__global__ void __launch_bounds__(SectionTeam::kBlockThreads)
    QkNormKernel(QkNormArguments arguments) {
  AwaitEarlierKernels();
  if (SectionTeam::Row() >= arguments.rows * arguments.sections) return;
  const int64_t row = SectionTeam::Row() / arguments.sections;
  const int64_t section = SectionTeam::Row() % arguments.sections;
  const int columns = static_cast<int>(arguments.channels / P::kSize);
  const int64_t first = row * arguments.row_stride + section * arguments.channels;
  const RowShare<P, SectionTeam> share(arguments.x, first, columns);
  const float squares = share.Sum([](float x) { return x * x; });
  const float scale = rsqrtf(squares / static_cast<float>(arguments.channels) + arguments.epsilon);

  share.ForEach([&](int column, const P& x) {
    const P weight = Load<P>(arguments.weight, section * columns + column);
    const Turns<P> turns(arguments.rope, (row * columns + column) * P::kSize);
    Store(turns.Apply(x, scale, weight), arguments.x, first / P::kSize + column);
  });
}

// Neighbouring lanes share a head, with a pack each. A lane has the same place in every head that
// it meets, so it reads its weights and turns once.
template <typename P>
__global__ void __launch_bounds__(SectionTeam::kBlockThreads)
    HeadNormKernel(HeadNormArguments arguments) {
  constexpr int kInFlight = 4;  // A lane's loads.
  AwaitEarlierKernels();
  const RowShape& shape = arguments.shape;
  if (SectionTeam::Row() >= 2 * shape.rows) return;
  const RowPlace place(shape, SectionTeam::Row() / 2);
  const bool is_key = SectionTeam::Row() % 2 == 1;
  const int columns = static_cast<int>(shape.channels / P::kSize);
  const int head_lanes = arguments.head_size / P::kSize;
  const int own = Lane() & (head_lanes - 1);
  const int64_t first =
      (place.sample * arguments.sample_stride + place.row * arguments.row_stride) / P::kSize +
      (is_key ? columns : 0);
  const P weight = Load<P>(is_key ? arguments.key_weight : arguments.query_weight, own);
  const Turns<P> turns(static_cast<const float*>(arguments.rope.data),
                       place.In(arguments.rope, arguments.head_size) + own * P::kSize);
  const float share = 1 / static_cast<float>(arguments.head_size);

  for (int start = 0; start < columns; start += kInFlight * kLanes) {
    Fetched<P> held[kInFlight];
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      const int column = start + k * kLanes + Lane();
      if (column < columns) held[k] = {arguments.qk, first + column};
    }
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      if (start + k * kLanes >= columns) continue;  // The whole warp does.
      const P x = *held[k];
      float squares = 0;
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) squares += x[i] * x[i];
      for (int distance = head_lanes / 2; distance > 0; distance /= 2)
        squares += __shfl_xor_sync(0xffffffff, squares, distance);
      const int column = start + k * kLanes + Lane();
      const float scale = rsqrtf(squares * share + arguments.epsilon);
      if (column < columns) Store(turns.Apply(x, scale, weight), arguments.qk, first + column);
    }
  }
}

}  // namespace

void NormaliseQk(const QkNormArguments& arguments, Stream stream) {
  WithPack(arguments.element, {}, {}, [&](auto pack) {
    if constexpr (decltype(pack)::kSize > 1) {
      Launch(QkNormKernel<decltype(pack)>,
             SectionTeam::ForEachOf(arguments.rows * arguments.sections), stream, arguments);
    }
  });
}

void NormaliseHeads(const HeadNormArguments& arguments, Stream stream) {
  WithPack(arguments.shape.element, {}, {}, [&](auto pack) {
    if constexpr (decltype(pack)::kSize > 1) {
      Launch(HeadNormKernel<decltype(pack)>, SectionTeam::ForEachOf(2 * arguments.shape.rows),
             stream, arguments);
    }
  });
}

}  // namespace tessera::kernels::gpu
