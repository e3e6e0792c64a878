// Channels-last group norm. A sample's channels are cut into tiles of whole groups and its pixels
// into chunks, and a block takes one tile of one chunk. Its threads stand in rows as wide as the
// tile, so each keeps to one pack of channels as it steps through the pixels.
//
// Blocks leave their sums in scratch memory, and whoever needs a group's adds them in a fixed
// order.
#include <algorithm>
#include <numeric>

#include "worker/kernels/gpu/toolbox.h"

namespace tessera::kernels::gpu {
namespace {

// Of values and of their squares.
struct alignas(8) Sums {
  __device__ void Add(const Sums& other) {
    values += other.values;
    squares += other.squares;
  }
  __device__ Sums OverWarp() const { return {SumOverWarp(values), SumOverWarp(squares)}; }

  float values;
  float squares;
};

// About four for each of a large GPU's multiprocessors. It bounds the chunks, too.
constexpr int kBlocksPerSample = 512;
static_assert(kBlocksPerSample * sizeof(Sums) <= kScratchPerGroup * sizeof(float));
constexpr int kResidentBlocks = 4;
// The loads that a thread issues before it waits for the first.
constexpr int kLoadsInFlight = 4;
// A tile starts on a sector of memory, so that no two blocks fetch the same one...
constexpr int kPacksPerSector = 2;
static_assert(kMaxChannelsPerGroup * kPacksPerSector <= kThreads, "a block must span a tile");
// ...and is at least a cache line wide.
constexpr int kPacksPerLine = 8;

struct Tiling {
  int group_channels;
  int tile_groups;  // The last tile may have fewer.
  int tiles;
  int columns;  // The packs across a tile.
  int rows;     // The pixels that a block reads in one step.
  int chunks;
  int64_t chunk_pixels;  // The last chunk may have fewer.
};

// Does not depend on the batch, so that a sample's result does not either.
Tiling Tile(const GroupInput& input, int pack_size) {
  const int64_t group_channels = input.channels / input.groups;
  const int64_t unit = std::lcm(group_channels, kPacksPerSector * pack_size);
  const int64_t tile_channels =
      std::min(DivideUp(int64_t{kPacksPerLine} * pack_size, unit) * unit, input.channels);
  const int64_t tiles = DivideUp(input.channels, tile_channels);
  const int64_t columns = tile_channels / pack_size;
  const int64_t rows = kThreads / columns;
  const int64_t round_pixels = rows * kLoadsInFlight;
  const int64_t most_chunks = std::max(kBlocksPerSample / tiles, int64_t{1});
  const int64_t chunk_pixels = DivideUp(input.pixels, most_chunks * round_pixels) * round_pixels;
  return {.group_channels = static_cast<int>(group_channels),
          .tile_groups = static_cast<int>(tile_channels / group_channels),
          .tiles = static_cast<int>(tiles),
          .columns = static_cast<int>(columns),
          .rows = static_cast<int>(rows),
          .chunks = static_cast<int>(DivideUp(input.pixels, chunk_pixels)),
          .chunk_pixels = chunk_pixels};
}

// The part of the input that falls to this block and this thread.
template <typename P>
struct Place {
  __device__ Place(const GroupInput& input, const Tiling& tiling) {
    const int block = static_cast<int>(blockIdx.x);
    const int tile = block % tiling.tiles;
    chunk = block / tiling.tiles % tiling.chunks;
    sample = block / tiling.tiles / tiling.chunks;
    first_group = tile * tiling.tile_groups;
    groups = min(tiling.tile_groups, static_cast<int>(input.groups) - first_group);

    const int row = Thread() / tiling.columns;
    const int64_t pixel_packs = input.channels / P::kSize;
    channel_in_tile = Thread() % tiling.columns * P::kSize;
    column = tile * tiling.columns + Thread() % tiling.columns;
    has_work = row < tiling.rows && column < pixel_packs;

    const int64_t first_pixel = chunk * tiling.chunk_pixels;
    const int64_t end_pixel = min(first_pixel + tiling.chunk_pixels, input.pixels);
    first = (sample * input.pixels + first_pixel + row) * pixel_packs + column;
    end = (sample * input.pixels + end_pixel) * pixel_packs;
    step = tiling.rows * pixel_packs;
  }

  __device__ P Shift(const GroupInput& input) const {
    if (input.shift.data == nullptr) return P();
    return Load<P>(input.shift.data, sample * input.shift.stride / P::kSize + column);
  }

  // Calls visit(index, pack) for each of the thread's packs of x.
  template <typename Visit>
  __device__ void ForEach(const void* x, const Visit& visit) const {
#pragma unroll 1
    for (int64_t index = first; index < end; index += kLoadsInFlight * step) {
      P packs[kLoadsInFlight];
#pragma unroll
      for (int k = 0; k < kLoadsInFlight; ++k) {
        packs[k] = index + k * step < end ? Load<P>(x, index + k * step) : P();
      }
#pragma unroll
      for (int k = 0; k < kLoadsInFlight; ++k) {
        if (index + k * step < end) visit(index + k * step, packs[k]);
      }
    }
  }

  // The block's.
  int sample;
  int chunk;
  int first_group;
  int groups;
  // The thread's.
  bool has_work;
  int channel_in_tile;
  int column;     // Among a pixel's packs.
  int64_t first;  // These three count x's packs.
  int64_t end;
  int64_t step;
};

// chunk_sums: [batch, groups, chunks].
template <typename P>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    SumChunksKernel(GroupInput input, Tiling tiling, Sums* chunk_sums) {
  __shared__ Sums by_channel[kThreads * P::kSize];  // [rows, tile's channels]
  const Place<P> place(input, tiling);

  Sums own[P::kSize] = {};
  if (place.has_work) {
    const P shift = place.Shift(input);
    place.ForEach(input.x, [&](int64_t /*index*/, const P& x) {
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) {
        const float value = x[i] + shift[i];
        own[i].Add({value, value * value});
      }
    });
  }
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) by_channel[Thread() * P::kSize + i] = own[i];
  __syncthreads();

  const int tile_channels = tiling.columns * P::kSize;
  for (int channel = Thread(); channel < tile_channels; channel += kThreads) {
    Sums sums = {};
    for (int row = 0; row < tiling.rows; ++row) sums.Add(by_channel[row * tile_channels + channel]);
    by_channel[channel] = sums;
  }
  __syncthreads();

  for (int group = Warp(); group < place.groups; group += kWarps) {
    Sums sums = {};
    for (int channel = Lane(); channel < tiling.group_channels; channel += kLanes) {
      sums.Add(by_channel[group * tiling.group_channels + channel]);
    }
    sums = sums.OverWarp();
    const int64_t group_in_batch = place.sample * input.groups + place.first_group + group;
    if (Lane() == 0) chunk_sums[group_in_batch * tiling.chunks + place.chunk] = sums;
  }
}

// The means of a group's values and of their squares. A whole warp must call it.
__device__ Sums MeansOf(int64_t group_in_batch, const GroupInput& input, const Tiling& tiling,
                        const Sums* chunk_sums) {
  Sums sums = {};
  for (int chunk = Lane(); chunk < tiling.chunks; chunk += kLanes) {
    sums.Add(chunk_sums[group_in_batch * tiling.chunks + chunk]);
  }
  sums = sums.OverWarp();
  const auto count = static_cast<float>(input.pixels * tiling.group_channels);
  return {sums.values / count, sums.squares / count};
}

// A warp for each group of each sample.
__global__ void __launch_bounds__(kThreads)
    MomentsKernel(GroupInput input, Tiling tiling, Sums* chunk_sums, float* moments) {
  const int64_t group_in_batch = WarpInGrid();
  if (group_in_batch >= input.batch * input.groups) return;
  const Sums means = MeansOf(group_in_batch, input, tiling, chunk_sums);
  if (Lane() != 0) return;
  float* mean = moments + group_in_batch + group_in_batch / input.groups * input.groups;
  mean[0] = means.values;
  mean[input.groups] = means.squares;
}

struct Normaliser {
  float mean;
  float scale;
};

__device__ Normaliser NormaliserOf(float mean, float variance, float epsilon) {
  // Not fmaxf, which would hide a NaN.
  return {mean, rsqrtf((variance < 0 ? 0 : variance) + epsilon)};
}

// The fast forms lose accuracy only far below zero, where the result vanishes.
__device__ float Silu(float x) { return __fdividef(x, 1 + __expf(-x)); }

// Takes the statistics from `chunk_sums`, or where that is null from `given`.
template <typename P>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    NormaliseKernel(GroupInput input, Tiling tiling, Sums* chunk_sums, GroupStatistics given,
                    GroupOutput output) {
  // A tile has the most groups when each is one channel.
  __shared__ Normaliser by_group[kPacksPerLine * P::kSize];
  const Place<P> place(input, tiling);

  if (chunk_sums != nullptr) {
    for (int group = Warp(); group < place.groups; group += kWarps) {
      const Sums means = MeansOf(place.sample * input.groups + place.first_group + group, input,
                                 tiling, chunk_sums);
      const float variance = means.squares - means.values * means.values;
      if (Lane() == 0) by_group[group] = NormaliserOf(means.values, variance, output.epsilon);
    }
  } else if (Thread() < place.groups) {
    const int group = place.first_group + Thread();
    by_group[Thread()] = NormaliserOf(
        given.mean.data[place.sample * given.mean.stride + group],
        given.variance.data[place.sample * given.variance.stride + group], output.epsilon);
  }
  __syncthreads();
  if (!place.has_work) return;

  const P shift = place.Shift(input);
  const P weight = Load<P>(output.weight, place.column);
  const P bias = Load<P>(output.bias, place.column);
  float scale[P::kSize];
  float offset[P::kSize];
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) {
    const Normaliser group = by_group[(place.channel_in_tile + i) / tiling.group_channels];
    scale[i] = group.scale * weight[i];
    offset[i] = bias[i] + (shift[i] - group.mean) * scale[i];
  }
  place.ForEach(input.x, [&](int64_t index, const P& x) {
    P y;
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) {
      const float normal = x[i] * scale[i] + offset[i];
      y.Set(i, output.silu ? Silu(normal) : normal);
    }
    Store(y, output.y, index);
  });
}

// Calls body(pack, tiling, blocks).
template <typename Body>
void WithTiling(const GroupInput& input, const GroupOutput& output, const Body& body) {
  WithPack(input.element, {input.channels, input.shift.stride},
           {input.x, input.shift.data, output.weight, output.bias, output.y}, [&](auto pack) {
             const Tiling tiling = Tile(input, pack.kSize);
             body(pack, tiling, input.batch * tiling.chunks * tiling.tiles);
           });
}

}  // namespace

void GroupMoments(const GroupInput& input, float* scratch, float* moments, Stream stream) {
  auto* chunk_sums = reinterpret_cast<Sums*>(scratch);
  WithTiling(input, {}, [&](auto pack, const Tiling& tiling, int64_t blocks) {
    Launch(SumChunksKernel<decltype(pack)>, blocks, stream, input, tiling, chunk_sums);
    Launch(MomentsKernel, DivideUp(input.batch * input.groups, kWarps), stream, input, tiling,
           chunk_sums, moments);
  });
}

void GroupNormApply(const GroupInput& input, const GroupStatistics& statistics,
                    const GroupOutput& output, Stream stream) {
  Sums* const no_sums = nullptr;
  WithTiling(input, output, [&](auto pack, const Tiling& tiling, int64_t blocks) {
    Launch(NormaliseKernel<decltype(pack)>, blocks, stream, input, tiling, no_sums, statistics,
           output);
  });
}

void GroupNorm(const GroupInput& input, float* scratch, const GroupOutput& output, Stream stream) {
  auto* chunk_sums = reinterpret_cast<Sums*>(scratch);
  WithTiling(input, output, [&](auto pack, const Tiling& tiling, int64_t blocks) {
    Launch(SumChunksKernel<decltype(pack)>, blocks, stream, input, tiling, chunk_sums);
    Launch(NormaliseKernel<decltype(pack)>, blocks, stream, input, tiling, chunk_sums,
           GroupStatistics(), output);
  });
}

}  // namespace tessera::kernels::gpu
