// The CUDA kernels, without LibTorch's or CUDA's headers. Each function queues its work on the
// stream, which is the current device's, and neither waits nor allocates. Pointers are to
// contiguous device memory of any alignment, and no size is zero. Arithmetic is fp32, in an order
// that depends neither on the run nor on the batch's other rows.
#pragma once

#include <cstdint>

#include "worker/kernels/activation.h"
#include "worker/kernels/moment_age.h"

namespace tessera::kernels::gpu {

enum class Element : uint8_t { kFp32, kFp16, kBf16 };

using Stream = void*;  // A cudaStream_t.

// A row for each sample, `stride` elements after the one before.
template <typename T>
struct PerSample {
  const T* data = nullptr;
  int64_t stride = 0;
};

// Of an operation along rows, each sample of which has `sample_rows`.
struct RowShape {
  Element element;
  int64_t rows;
  int64_t sample_rows;
  int64_t channels;
};

// Each sample's rows are contiguous, and start `sample_stride` elements after the previous one's:
// a whole tensor, or a run of its tokens.
struct Rows {
  const void* data = nullptr;
  int64_t sample_stride = 0;
};

// The activations that the kernels know.
constexpr bool HasKernel(Activation activation) {
  return activation == Activation::kNone || activation == Activation::kTanhGelu ||
         IsGated(activation);
}

// y = activation(x) gate + residual.
struct EpilogueArguments {
  RowShape shape;  // y's.
  Activation activation;
  const void* x;         // Twice as wide if the activation is gated. If not, it may be y.
  PerSample<void> gate;  // Or null.
  Rows residual;         // Or null.
  void* y;
  int64_t y_sample_stride;  // As in Rows.
};
void ApplyEpilogue(const EpilogueArguments& arguments, Stream stream);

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

// Copies blocks of [batch, rows, row_bytes], none of which overlaps another's destination.
struct CopyArguments {
  static constexpr int kMostBlocks = 24;  // Q, K and V for each of eight ranks.

  struct Block {
    int64_t batch;
    int64_t rows;
    int64_t row_bytes;
    void* to;
    const void* from;       // Null for zeros.
    int64_t to_strides[2];  // Between samples and between rows, in bytes.
    int64_t from_strides[2];
  };

  int count;
  Block blocks[kMostBlocks];
};
void CopyBlocks(const CopyArguments& arguments, Stream stream);

// With the prediction p = unprompted + guidance (prompted - unprompted):
//   next = weights[0] latents + weights[1] p + weights[2] extra
//   estimate = weights[3] latents + weights[4] p
struct SamplerArguments {
  Element element;  // Of the predictions.
  int64_t values;
  float guidance;
  float weights[5];
  const void* prompted;
  const void* unprompted;  // Null without guidance.
  const float* latents;
  const float* extra;  // Or null.
  float* next;
  float* estimate;
};
void SamplerStep(const SamplerArguments& arguments, Stream stream);

// y = x normalised along each row, times weight, times (scale + scale_offset), plus shift.
struct RowNormArguments {
  RowShape shape;
  float epsilon;
  bool centred;  // A layer norm, or else an RMS norm.
  float scale_offset;
  Rows x;
  const void* weight;     // [channels], or null for ones.
  PerSample<void> scale;  // Or null for zeros.
  PerSample<void> shift;  // Likewise.
  void* y;                // [rows, channels]
  float* fp8_scales;      // [rows], or null. With them y is e4m3, as from QuantiseRows.
};
void NormaliseRows(const RowNormArguments& arguments, Stream stream);

// y = residual + tanh(gate) times the RMS norm of x times weight.
struct AddNormalisedArguments {
  RowShape shape;
  float epsilon;
  Rows x;
  Rows residual;
  const void* weight;    // [channels]
  PerSample<void> gate;  // Null leaves that factor out.
  void* y;               // [rows, channels]
};
void AddNormalised(const AddNormalisedArguments& arguments, Stream stream);

// In place: each section's RMS norm times its weight, and then RoPE on neighbouring channels.
struct QkNormArguments {
  Element element;
  int64_t rows;
  int64_t sections;
  int64_t channels;  // Of a section. The row's stride and this are multiples of 8.
  float epsilon;
  void* x;  // [rows, sections, channels]. All pointers are aligned to 16 bytes.
  int64_t row_stride;
  const void* weight;  // [sections, channels]
  const float* rope;   // [rows, channels / 2, 2]: cosines and sines. Or null.
};
void NormaliseQk(const QkNormArguments& arguments, Stream stream);

// In place: each head's RMS norm times the weight, and then RoPE on neighbouring channels. Pointers
// and strides are aligned to 16 bytes.
struct HeadNormArguments {
  static constexpr int64_t kMostHeadBytes = 512;

  RowShape shape;  // Of the queries. A row's keys follow them.
  int head_size;   // In bytes, a power of two from 16.
  float epsilon;
  void* qk;
  int64_t sample_stride;
  int64_t row_stride;
  const void* query_weight;  // [head_size]
  const void* key_weight;
  Rows rope;  // Of head_size floats: cosines and sines by turns. Or null.
};
void NormaliseHeads(const HeadNormArguments& arguments, Stream stream);

inline constexpr float kLargestFp8 = 448;
inline constexpr float kLeastFp8Scale = 1e-20F;  // For a row of zeros.

struct QuantiseRowsArguments {
  RowShape shape;  // Of the result.
  // Applied first. With one, the elements have 16 bits and x's rows are aligned to 16 bytes.
  Activation activation;
  Rows x;         // Twice as wide if that is gated.
  void* values;   // [rows, channels], e4m3.
  float* scales;  // [rows]
};
void QuantiseRows(const QuantiseRowsArguments& arguments, Stream stream);

inline constexpr int64_t kMaxChannelsPerGroup = 128;
inline constexpr int64_t kScratchPerGroup = 1026;

// What is normalised: x + shift.
struct GroupInput {
  Element element;
  int64_t batch;
  int64_t pixels;
  int64_t channels;
  int64_t groups;
  void* x;                // [batch, pixels, channels]
  PerSample<void> shift;  // [batch, channels], or null.
  // If these are given, x is first made of them: of `left_channels`, and of the rest.
  const void* left = nullptr;
  const void* right = nullptr;
  int64_t left_channels = 0;
};

struct GroupOutput {
  float epsilon;
  bool silu;
  const void* weight;      // [channels]
  const void* bias;        // [channels]
  void* y;                 // Like x.
  const float* fp8_scale;  // [1], or null. With it y is e4m3, in units of it.
};

// See BandMoments in ops.h.
struct MomentTable {
  float* data = nullptr;  // [bands, batch, 2, groups]
  int64_t band_stride;
  int64_t sample_stride;
  int bands;
  int band;
  float share;
  MomentAge age;
};

// scratch: [batch, groups, kScratchPerGroup], aligned to 8 bytes. Each takes two launches, but one
// with a fresh table. Without a table the statistics are x's own.
void GroupNorm(const GroupInput& input, const MomentTable& table, float* scratch,
               const GroupOutput& output, Stream stream);
// Writes the band's entry.
void GroupMoments(const GroupInput& input, const MomentTable& table, float* scratch, Stream stream);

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
