// Quantisation to levels. A warp takes a group and a lane eight values in a run, whose levels fill
// as many bytes as one has bits.
#include <cfloat>

#include "worker/kernels/gpu/toolbox.h"

namespace tessera::kernels::gpu {
namespace {

constexpr int kRun = LevelFormat::kGroup / kLanes;
static_assert(kRun == 8);

// The rows of an encoding, and so its fields, start at any byte.
template <typename Word>
__device__ bool IsWholeWord(const uint8_t* bytes, int count) {
  return count == sizeof(Word) && reinterpret_cast<uintptr_t>(bytes) % sizeof(Word) == 0;
}

// Little-endian, up to eight bytes.
__device__ uint64_t ReadBytes(const uint8_t* bytes, int count) {
  if (IsWholeWord<uint64_t>(bytes, count)) return *reinterpret_cast<const uint64_t*>(bytes);
  if (IsWholeWord<uint32_t>(bytes, count)) return *reinterpret_cast<const uint32_t*>(bytes);
  uint64_t word = 0;
#pragma unroll 1
  for (int i = 0; i < count; ++i) word |= uint64_t{bytes[i]} << (8 * i);
  return word;
}

__device__ void WriteBytes(uint64_t word, uint8_t* bytes, int count) {
  if (IsWholeWord<uint64_t>(bytes, count)) {
    *reinterpret_cast<uint64_t*>(bytes) = word;
  } else if (IsWholeWord<uint32_t>(bytes, count)) {
    *reinterpret_cast<uint32_t*>(bytes) = static_cast<uint32_t>(word);
  } else {
#pragma unroll 1
    for (int i = 0; i < count; ++i) bytes[i] = static_cast<uint8_t>(word >> (8 * i));
  }
}

// LevelFormat's sizes, for the device.
struct LevelRows {
  explicit LevelRows(const LevelFormat& format)
      : values(format.values),
        groups(format.Groups()),
        warps(format.rows * groups),
        bytes(format.RowBytes()),
        bits(format.bits) {}

  int64_t values;
  int64_t groups;
  int64_t warps;
  int64_t bytes;
  int bits;
};

// Where this lane's values and their encoding lie.
struct LaneRun {
  __device__ explicit LaneRun(const LevelRows& rows) {
    const int64_t row = WarpInGrid() / rows.groups;
    const int64_t group = WarpInGrid() % rows.groups;
    const int64_t run = group * kLanes + Lane();
    first_value = row * rows.values + run * kRun;
    end_of_row = (row + 1) * rows.values;
    least_at = row * rows.bytes + group * 4;
    scale_at = least_at + rows.groups * 4;
    levels_at = row * rows.bytes + rows.groups * 8 + run * rows.bits;
    const int64_t left = (row + 1) * rows.bytes - levels_at;
    level_bytes = left <= 0 ? 0 : static_cast<int>(min(left, int64_t{rows.bits}));
  }

  int64_t first_value;
  int64_t end_of_row;
  int64_t least_at;  // These three count bytes.
  int64_t scale_at;
  int64_t levels_at;
  int level_bytes;
};

// Unlike fminf and fmaxf these keep a NaN, which must reach the receiver.
__device__ float Least(float a, float b) { return a < b || isnan(a) ? a : b; }
__device__ float Most(float a, float b) { return a > b || isnan(a) ? a : b; }

struct Range {
  float least;
  float most;
};

__device__ Range RangeOverWarp(const float (&values)[kRun], float deviations) {
  Range range = {values[0], values[0]};
  float sum = 0;
#pragma unroll
  for (const float value : values) {
    range = {Least(range.least, value), Most(range.most, value)};
    sum += value;
  }
  range = {ReduceOverWarp(range.least, [](float a, float b) { return Least(a, b); }),
           ReduceOverWarp(range.most, [](float a, float b) { return Most(a, b); })};
  if (deviations == 0) return range;

  const float mean = SumOverWarp(sum) / LevelFormat::kGroup;
  float squares = 0;
#pragma unroll
  for (const float value : values) squares += (value - mean) * (value - mean);
  const float reach = deviations * sqrtf(SumOverWarp(squares) / LevelFormat::kGroup);
  return {Most(range.least, mean - reach), Least(range.most, mean + reach)};
}

template <typename P>
__global__ void __launch_bounds__(kThreads)
    EncodeLevelsKernel(LevelRows rows, float deviations, const void* x, uint8_t* encoded) {
  AwaitEarlierKernels();
  if (WarpInGrid() >= rows.warps) return;
  const LaneRun run(rows);
  float values[kRun];
#pragma unroll
  for (int first = 0; first < kRun; first += P::kSize) {
    // The row's last value fills its last group, as it widens no range.
    const int64_t index = run.first_value + first;
    const P pack = Load<P>(x, min(index, run.end_of_row - 1) / P::kSize);
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) {
      values[first + i] = index < run.end_of_row ? pack[i] : pack[P::kSize - 1];
    }
  }

  const Range range = RangeOverWarp(values, deviations);
  const auto top_level = static_cast<float>((1 << rows.bits) - 1);
  const float scale = Most((range.most - range.least) / top_level, FLT_MIN);
  uint64_t levels = 0;
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    const float level = fminf(fmaxf(rintf((values[i] - range.least) / scale), 0), top_level);
    levels |= uint64_t{static_cast<uint32_t>(level)} << (i * rows.bits);
  }
  WriteBytes(levels, encoded + run.levels_at, run.level_bytes);
  if (Lane() != 0) return;
  WriteBytes(__float_as_uint(range.least), encoded + run.least_at, 4);
  WriteBytes(__float_as_uint(scale), encoded + run.scale_at, 4);
}

template <typename P>
__global__ void __launch_bounds__(kThreads)
    DecodeLevelsKernel(LevelRows rows, const uint8_t* encoded, void* x) {
  AwaitEarlierKernels();
  if (WarpInGrid() >= rows.warps) return;
  const LaneRun run(rows);
  const float least = __uint_as_float(static_cast<uint32_t>(ReadBytes(encoded + run.least_at, 4)));
  const float scale = __uint_as_float(static_cast<uint32_t>(ReadBytes(encoded + run.scale_at, 4)));
  const uint64_t levels = ReadBytes(encoded + run.levels_at, run.level_bytes);
  const uint32_t top_level = (1U << rows.bits) - 1;
#pragma unroll
  for (int first = 0; first < kRun; first += P::kSize) {
    P pack;
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) {
      const uint32_t level = static_cast<uint32_t>(levels >> ((first + i) * rows.bits)) & top_level;
      pack.Set(i, least + static_cast<float>(level) * scale);
    }
    const int64_t index = run.first_value + first;
    if (index < run.end_of_row) Store(pack, x, index / P::kSize);
  }
}

}  // namespace

void EncodeLevels(const LevelFormat& format, float deviations, const void* x, uint8_t* encoded,
                  Stream stream) {
  const LevelRows rows(format);
  WithPack(format.element, {format.values}, {x}, [&](auto pack) {
    Launch(EncodeLevelsKernel<decltype(pack)>, {DivideUp(rows.warps, kWarps)}, stream, rows,
           deviations, x, encoded);
  });
}

void DecodeLevels(const LevelFormat& format, const uint8_t* encoded, void* x, Stream stream) {
  const LevelRows rows(format);
  WithPack(format.element, {format.values}, {x}, [&](auto pack) {
    Launch(DecodeLevelsKernel<decltype(pack)>, {DivideUp(rows.warps, kWarps)}, stream, rows,
           encoded, x);
  });
}

}  // namespace tessera::kernels::gpu
