// The CUDA kernels, without LibTorch's or CUDA's headers. Each function queues its work on the
// stream, which is the current device's, and neither waits nor allocates. Pointers are to
// contiguous device memory of any alignment, and no size is zero. Arithmetic is fp32, in an order
// that depends neither on the run nor on the batch's other rows.
#pragma once

#include <cstdint>

namespace tessera::kernels::gpu {

enum class Element : uint8_t { kFp32, kFp16, kBf16 };

using Stream = void*;  // A cudaStream_t.

// y = the first half of each row of x times GELU of the second.
struct GegluArguments {
  Element element;
  int64_t rows;
  int64_t channels;
  const void* x;  // [rows, 2 * channels]
  void* y;        // [rows, channels]
};
void Geglu(const GegluArguments& arguments, Stream stream);

// y += bias + residual.
struct AddBiasArguments {
  Element element;
  int64_t rows;
  int64_t channels;
  const void* bias;      // [channels]
  const void* residual;  // [rows, channels], or null.
  void* y;               // [rows, channels]
};
void AddBias(const AddBiasArguments& arguments, Stream stream);

struct LayerNormArguments {
  Element element;
  int64_t rows;
  int64_t channels;
  float epsilon;
  const void* x;       // [rows, channels]
  const void* weight;  // [channels]
  const void* bias;    // [channels]
  void* y;             // [rows, channels]
};
void LayerNorm(const LayerNormArguments& arguments, Stream stream);

inline constexpr float kLargestFp8 = 448;
inline constexpr float kLeastFp8Scale = 1e-20F;  // For a row of zeros.

struct QuantiseRowsArguments {
  Element element;
  int64_t rows;
  int64_t channels;
  const void* x;  // [rows, channels]
  void* values;   // [rows, channels], e4m3.
  float* scales;  // [rows]
};
void QuantiseRows(const QuantiseRowsArguments& arguments, Stream stream);

inline constexpr int64_t kMaxChannelsPerGroup = 128;
inline constexpr int64_t kScratchPerGroup = 1024;

// A row for each sample, `stride` elements after the one before.
template <typename T>
struct PerSample {
  const T* data = nullptr;
  int64_t stride = 0;
};

// What is normalised: x + shift.
struct GroupInput {
  Element element;
  int64_t batch;
  int64_t pixels;
  int64_t channels;
  int64_t groups;
  const void* x;          // [batch, pixels, channels]
  PerSample<void> shift;  // [batch, channels], or null.
};

struct GroupOutput {
  float epsilon;
  bool silu;
  const void* weight;  // [channels]
  const void* bias;    // [channels]
  void* y;             // Like x.
};

struct GroupStatistics {
  PerSample<float> mean;      // [batch, groups]
  PerSample<float> variance;  // [batch, groups]
};

// scratch: [batch, groups, kScratchPerGroup], aligned to 8 bytes. moments: [batch, 2, groups].
void GroupMoments(const GroupInput& input, float* scratch, float* moments, Stream stream);
void GroupNormApply(const GroupInput& input, const GroupStatistics& statistics,
                    const GroupOutput& output, Stream stream);
// Both halves, in two launches where they take three.
void GroupNorm(const GroupInput& input, float* scratch, const GroupOutput& output, Stream stream);

// The shape of what EncodeLevels in ops.h reads and writes.
struct LevelFormat {
  static constexpr int64_t kGroup = 256;

  constexpr int64_t Groups() const { return (values + kGroup - 1) / kGroup; }
  constexpr int64_t RowBytes() const { return Groups() * 8 + (values * bits + 7) / 8; }

  Element element;
  int64_t rows;
  int64_t values;
  int bits;  // 2, 4 or 8.
};

// x: [rows, values]; encoded: [rows, RowBytes()]. Zero `deviations` leave the ranges whole.
void EncodeLevels(const LevelFormat& format, float deviations, const void* x, uint8_t* encoded,
                  Stream stream);
void DecodeLevels(const LevelFormat& format, const uint8_t* encoded, void* x, Stream stream);

}  // namespace tessera::kernels::gpu
