// Channels-last group norm. A sample's channels are cut into tiles of whole groups and its pixels
// into chunks, and a block takes one tile of one chunk. Its threads stand in rows as wide as the
// tile, so each keeps to one pack of channels as it steps through the pixels.
//
// Blocks leave their sums in scratch memory, and whoever needs a group's adds them in a fixed
// order.
#include <algorithm>
#include <numeric>

#include "worker/kernels/gpu/activations.h"
#include "worker/kernels/gpu/toolbox.h"

namespace tessera::kernels::gpu {
namespace {

// Of values and of their squares.
struct alignas(8) Sums {
  __device__ void Add(const Sums& other) {
    values += other.values;
    squares += other.squares;
  }
  __device__ Sums Times(float factor) const { return {values * factor, squares * factor}; }
  __device__ float Variance() const { return squares - values * values; }
  __device__ Sums OverWarp() const { return {SumOverWarp(values), SumOverWarp(squares)}; }

  float values;
  float squares;
};

// About four for each of a large GPU's multiprocessors. It bounds the chunks, too.
constexpr int kBlocksPerSample = 512;
static_assert((kBlocksPerSample + 1) * sizeof(Sums) <= kScratchPerGroup * sizeof(float));
constexpr int kResidentBlocks = 3;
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
  if ((chunk_pixels + round_pixels) * (input.channels / pack_size) >
      std::numeric_limits<int>::max())
    throw std::length_error("a group norm's chunk has over 2^31 packs");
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
    pixel_packs = static_cast<int>(input.channels / P::kSize);
    channel_in_tile = Thread() % tiling.columns * P::kSize;
    column = tile * tiling.columns + Thread() % tiling.columns;
    has_work = row < tiling.rows && column < pixel_packs;

    const int64_t first_pixel = chunk * tiling.chunk_pixels;
    origin = sample * input.pixels + first_pixel + row;
    pixels = static_cast<int>(min(tiling.chunk_pixels, input.pixels - first_pixel)) - row;
    step = tiling.rows;
  }

  // The thread's first pack in a tensor whose pixels are `width` packs wide.
  template <typename Other = P>
  __device__ Other* FirstIn(const void* tensor, int width, int own_column) const {
    return static_cast<Other*>(const_cast<void*>(tensor)) + origin * width + own_column;
  }

  __device__ P Shift(const GroupInput& input) const {
    if (input.shift.data == nullptr) return P();
    return Load<P>(input.shift.data, sample * input.shift.stride / P::kSize + column);
  }

  // Calls visit(offset, pack) for each of the thread's packs, from `first` on. The offset is from
  // its first pack in a tensor like x.
  template <typename Visit>
  __device__ void ForEach(const P* first, int width, const Visit& visit) const {
#pragma unroll 1
    for (int pixel = 0; pixel < pixels; pixel += kLoadsInFlight * step) {
      P packs[kLoadsInFlight];
#pragma unroll
      for (int k = 0; k < kLoadsInFlight; ++k) {
        // Past the end it repeats a load, which costs fewer registers than leaving it out.
        packs[k] = Load<P>(first, (pixel + k * step < pixels ? pixel + k * step : pixel) * width);
      }
#pragma unroll
      for (int k = 0; k < kLoadsInFlight; ++k) {
        if (pixel + k * step < pixels) visit((pixel + k * step) * pixel_packs, packs[k]);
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
  int pixel_packs;
  int column;      // Among those.
  int64_t origin;  // Its first among the batch's pixels.
  int pixels;      // From there to the chunk's end.
  int step;
};

// A group's place in one band's entry of the table.
struct Entry {
  __device__ Entry(const MomentTable& table, const GroupInput& input, int band, int64_t sample,
                   int64_t group)
      : mean(table.data + band * table.band_stride + sample * table.sample_stride + group),
        square(mean + input.groups) {}

  __device__ Sums Read() const { return {*mean, *square}; }
  __device__ void Write(const Sums& sums) const {
    *mean = sums.values;
    *square = sums.squares;
  }

  float* mean;
  float* square;
};

// After the chunks' sums, the scratch has the band's stale entry, so that the second kernel can
// replace the table's while its other blocks have yet to read it.
__device__ Sums* SavedEntries(const GroupInput& input, Sums* chunk_sums) {
  return chunk_sums + input.batch * input.groups * kBlocksPerSample;
}

// chunk_sums: [batch, groups, chunks].
template <typename P>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    SumChunksKernel(GroupInput input, Tiling tiling, MomentTable table, Sums* chunk_sums) {
  __shared__ Sums by_channel[kThreads * P::kSize];  // [rows, tile's channels]
  const Place<P> place(input, tiling);
  AwaitEarlierKernels();

  Sums own[P::kSize] = {};
  if (place.has_work) {
    const bool joins = input.left != nullptr;
    const int left = joins ? static_cast<int>(input.left_channels / P::kSize) : place.pixel_packs;
    const bool is_left = place.column < left;
    const void* source = !joins ? input.x : is_left ? input.left : input.right;
    const int from = is_left ? place.column : place.column - left;
    const int width = is_left ? left : place.pixel_packs - left;
    P* joined = place.FirstIn(input.x, place.pixel_packs, place.column);
    place.ForEach(place.FirstIn(source, width, from), width, [&](int offset, const P& x) {
      if (joins) Store(x, joined, offset);
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) own[i].Add({x[i], x[i] * x[i]});
    });
    // After the loop, which has no registers to spare for it.
    const P shift = place.Shift(input);
    const int turns = (place.pixels + place.step - 1) / place.step;
    const auto count = static_cast<float>(turns);
#pragma unroll
    for (int i = 0; i < P::kSize; ++i)
      own[i].Add({count * shift[i], (2 * own[i].values + count * shift[i]) * shift[i]});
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
    if (Lane() != 0) continue;
    chunk_sums[group_in_batch * tiling.chunks + place.chunk] = sums;
    if (table.data != nullptr && place.chunk == 0) {
      SavedEntries(input, chunk_sums)[group_in_batch] =
          Entry(table, input, table.band, place.sample, place.first_group + group).Read();
    }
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
    MomentsKernel(GroupInput input, Tiling tiling, MomentTable table, Sums* chunk_sums) {
  AwaitEarlierKernels();
  const int64_t group_in_batch = WarpInGrid();
  if (group_in_batch >= input.batch * input.groups) return;
  const Sums means = MeansOf(group_in_batch, input, tiling, chunk_sums);
  if (Lane() != 0) return;
  Entry(table, input, table.band, group_in_batch / input.groups, group_in_batch % input.groups)
      .Write(means.Times(table.share));
}

struct Statistics {
  float mean;
  float variance;
};

// Of the whole image. A whole warp must call it, and one for each group `renews` the table.
__device__ Statistics StatisticsOf(int sample, int group, const GroupInput& input,
                                   const Tiling& tiling, const MomentTable& table, Sums* chunk_sums,
                                   bool renews) {
  const int64_t group_in_batch = sample * input.groups + group;
  const bool is_fresh = table.data != nullptr && table.age == MomentAge::kFresh;
  const Sums own = is_fresh ? Sums() : MeansOf(group_in_batch, input, tiling, chunk_sums);
  if (table.data == nullptr) return {own.values, own.Variance()};

  Sums whole = {};
  for (int band = Lane(); band < table.bands; band += kLanes) {
    if (is_fresh || band != table.band) whole.Add(Entry(table, input, band, sample, group).Read());
  }
  whole = whole.OverWarp();
  if (is_fresh) return {whole.values, whole.Variance()};
  if (renews && Lane() == 0)
    Entry(table, input, table.band, sample, group).Write(own.Times(table.share));
  if (table.age == MomentAge::kStale) {
    whole.Add(own.Times(table.share));
    return {whole.values, whole.Variance()};
  }
  const Sums earlier = SavedEntries(input, chunk_sums)[group_in_batch];
  Sums change = own;
  change.Add(earlier.Times(-1 / table.share));
  whole.Add(earlier);
  whole.Add(change);
  return {whole.values, whole.Variance() < 0 ? own.Variance() : whole.Variance()};
}

struct Normaliser {
  float mean;
  float scale;
};

template <typename P>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    NormaliseKernel(GroupInput input, Tiling tiling, MomentTable table, Sums* chunk_sums,
                    GroupOutput output) {
  // A tile has the most groups when each is one channel.
  __shared__ Normaliser by_group[kPacksPerLine * P::kSize];
  const Place<P> place(input, tiling);
  AwaitEarlierKernels();

  for (int group = Warp(); group < place.groups; group += kWarps) {
    const auto [mean, variance] = StatisticsOf(place.sample, place.first_group + group, input,
                                               tiling, table, chunk_sums, place.chunk == 0);
    // Not fmaxf, which would hide a NaN.
    const float scale = rsqrtf((variance < 0 ? 0 : variance) + output.epsilon);
    if (Lane() == 0) by_group[group] = {mean, scale};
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
  const float per_unit = output.fp8_scale != nullptr ? 1 / *output.fp8_scale : 1;
  const bool is_fp8 = output.fp8_scale != nullptr;
  void* first = place.FirstIn(output.y, place.pixel_packs, place.column);
  if (is_fp8)
    first =
        place.template FirstIn<Pack<uint8_t, P::kSize>>(output.y, place.pixel_packs, place.column);
  place.ForEach(place.FirstIn(input.x, place.pixel_packs, place.column), place.pixel_packs,
                [&](int index, const P& x) {
                  float y[P::kSize];
#pragma unroll
                  for (int i = 0; i < P::kSize; ++i) {
                    const float normal = x[i] * scale[i] + offset[i];
                    y[i] = (output.silu ? Silu(normal) : normal) * per_unit;
                  }
                  is_fp8 ? StoreFp8(y, first, index) : Store(P::Of(y), first, index);
                });
}

// Calls body(pack, tiling, blocks).
template <typename Body>
void WithTiling(const GroupInput& input, const GroupOutput& output, const Body& body) {
  WithPack(
      input.element, {input.channels, input.left_channels, input.shift.stride},
      {input.x, input.left, input.right, input.shift.data, output.weight, output.bias, output.y},
      [&](auto pack) {
        const Tiling tiling = Tile(input, pack.kSize);
        body(pack, tiling, input.batch * tiling.chunks * tiling.tiles);
      });
}

}  // namespace

void GroupMoments(const GroupInput& input, const MomentTable& table, float* scratch,
                  Stream stream) {
  auto* chunk_sums = reinterpret_cast<Sums*>(scratch);
  WithTiling(input, {}, [&](auto pack, const Tiling& tiling, int64_t blocks) {
    Launch(SumChunksKernel<decltype(pack)>, {blocks}, stream, input, tiling, MomentTable(),
           chunk_sums);
    Launch(MomentsKernel, {DivideUp(input.batch * input.groups, kWarps)}, stream, input, tiling,
           table, chunk_sums);
  });
}

void GroupNorm(const GroupInput& input, const MomentTable& table, float* scratch,
               const GroupOutput& output, Stream stream) {
  auto* chunk_sums = reinterpret_cast<Sums*>(scratch);
  WithTiling(input, output, [&](auto pack, const Tiling& tiling, int64_t blocks) {
    using P = decltype(pack);
    if (table.data == nullptr || table.age != MomentAge::kFresh)
      Launch(SumChunksKernel<P>, {blocks}, stream, input, tiling, table, chunk_sums);
    Launch(NormaliseKernel<P>, {blocks}, stream, input, tiling, table, chunk_sums, output);
  });
}

}  // namespace tessera::kernels::gpu
