// The operations that layers are made of, cut where a kernel can fuse them. Images are
// channels-last throughout: contiguous [batch, height, width, channels]. An undefined tensor
// stands for an operand that is left out. choice.h says which form of an operation runs.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include <ATen/ATen.h>

#include "worker/kernels/activation.h"
#include "worker/kernels/moment_age.h"

namespace tessera::kernels {

// Values as they are, or as e4m3 with what to multiply them by.
struct ScaledTensor {
  // NOLINTNEXTLINE(google-explicit-constructor): any tensor is one without scales.
  ScaledTensor(at::Tensor given = {}, at::Tensor given_scales = {})
      : values(std::move(given)), scales(std::move(given_scales)) {}

  bool is_fp8() const { return scales.defined(); }
  // The values themselves if they have no scales.
  at::Tensor Widened(at::ScalarType dtype) const;

  at::Tensor values;
  // fp32. One for each row, with the last dimension 1; for a filter [out, 1, 1, 1]; for a
  // convolution's input [1].
  at::Tensor scales;
};

// Copies a CPU tensor to `device` without waiting for the work that is queued there.
at::Tensor Upload(const at::Tensor& host, at::Device device);

struct Copy {
  at::Tensor to;
  at::Tensor from;  // Of the same shape and dtype, or undefined for zeros.
};
// No destination may overlap any other of the tensors.
void CopyAll(std::span<const Copy> copies);

// May overwrite x.
at::Tensor Activate(at::Tensor x, Activation activation);

// activation(x weight' + bias) gate + residual. x: [batch, ..., in]; weight: [out, in]; gate:
// [batch, out]. x is fp8 if the weight is, and then `in` and `out` are multiples of 16 and the
// result has the dtype of the bias. That must be given: without one, LibTorch 2.11 writes bf16 into
// an fp16 result on Ada and Blackwell. A CPU multiplies fp8 in fp32, which saves no time.
// Given `out`, the result is written there and that is returned. It overlaps no other operand. It,
// x and the residual may each be a run of a longer buffer's tokens.
at::Tensor Linear(const ScaledTensor& x, const ScaledTensor& weight, const at::Tensor& bias,
                  Activation activation, const at::Tensor& residual, const at::Tensor& gate = {},
                  const at::Tensor& out = {});
// What Linear does after the bias, to a product that was made otherwise. May overwrite that.
at::Tensor ApplyEpilogue(at::Tensor product, Activation activation, const at::Tensor& residual,
                         const at::Tensor& gate, const at::Tensor& out = {});
// QuantiseRows of Linear: a hidden layer, as the next product takes it in fp8.
ScaledTensor QuantisedLinear(const ScaledTensor& x, const ScaledTensor& weight,
                             const at::Tensor& bias, Activation activation);

// weight: [out, in, rows, columns], in channels-last memory. padding: {rows, columns}, each side.
// In fp8 as for Linear.
at::Tensor Conv2d(const ScaledTensor& x, const ScaledTensor& weight, const at::Tensor& bias,
                  int64_t stride, at::IntArrayRef padding, const at::Tensor& residual);

// Doubles an image by repeating pixels, less the last row or column where the target is odd.
at::Tensor UpsampleNearest(const at::Tensor& x, int64_t height, int64_t width);

// Conv2d of x doubled by UpsampleNearest, with a 3x3 filter and a padding of 1, takes 4/9 of the
// arithmetic once the taps that fall on copies of one pixel are added up. The folded filter's
// layout is the business of these two.
at::Tensor FoldUpsampling(const at::Tensor& weight);
at::Tensor UpsampledConv2d(const at::Tensor& x, const at::Tensor& folded, const at::Tensor& bias);

// query: [batch, ..., channels]; key_value: [batch, ..., 2 * channels], keys first. Either may be a
// slice of wider channels. Scores are kept in fp32. Returns the shape of `query`. Causal
// attention takes a query for every key, or only the last one's. key_bias: [batch, keys], added to
// the scores.
at::Tensor Attention(const at::Tensor& query, const at::Tensor& key_value, int64_t head_size,
                     bool causal, const at::Tensor& key_bias = {});

// What a norm returns.
enum class Precision : uint8_t { kSame, kFp8 };

// Along the last dimension. weight, bias: [channels].
ScaledTensor LayerNorm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                       double epsilon, Precision precision = Precision::kSame);

// x over the root of its mean square along the last dimension.
at::Tensor RmsNorm(const at::Tensor& x, double epsilon);

struct Modulation {
  double epsilon = 0;
  bool centred = false;  // A layer norm, or else an RMS norm.
  at::Tensor weight;     // [channels]
  at::Tensor scale;      // [batch, channels]
  at::Tensor shift;      // [batch, channels]
};
// x normalised along the last dimension, times weight, times (1 + scale), plus shift. Any of the
// three may be left out.
ScaledTensor ModulatedNorm(const at::Tensor& x, const Modulation& modulation,
                           Precision precision = Precision::kSame);

// residual + tanh(gate) RmsNorm(x) weight. weight: [channels]; gate: [batch, channels], or
// undefined.
at::Tensor AddNormalised(const at::Tensor& residual, const at::Tensor& x, const at::Tensor& weight,
                         double epsilon, const at::Tensor& gate);

// Turns each pair of neighbouring channels, as a complex number. turns: complex, half as wide as x.
at::Tensor Rotate(const at::Tensor& x, const at::Tensor& rope);

// In place, on each section of x, [..., sections * channels]: RmsNorm, times its row of weight,
// [sections, channels], and then Rotate if there are turns.
void NormaliseQk(const at::Tensor& x, const at::Tensor& weight, double epsilon,
                 const at::Tensor& rope);

// In place, on each head of qk, [batch, ..., 2 * heads * head_size], queries first: RmsNorm, times
// the weight, [head_size], and then Rotate by rope, [batch or 1, ..., head_size / 2], if that is
// given. qk may be a slice of wider channels, and it and rope runs of a longer buffer's tokens.
void NormaliseHeads(const at::Tensor& qk, const at::Tensor& query_weight,
                    const at::Tensor& key_weight, double epsilon, const at::Tensor& rope);

struct GroupNormParameters {
  int64_t groups = 0;
  double epsilon = 0;
  at::Tensor weight;     // [channels]
  at::Tensor bias;       // [channels]
  at::Tensor fp8_scale;  // Of a result in fp8: see GroupNormFp8Scale.
};

// A power of two at which only values beyond 128 standard deviations saturate. It follows from the
// parameters, so it needs no calibration and is the same for every image and band.
at::Tensor GroupNormFp8Scale(const GroupNormParameters& parameters);

struct GroupNormFusion {
  at::Tensor shift;  // [batch, channels], added before the statistics are taken.
  bool silu = false;
  Precision precision = Precision::kSame;
};

// What the bands of an image know of each other for one group norm.
struct BandMoments {
  // [bands, batch, 2, groups], fp32: each band's means of the values and of their squares, times
  // its share of the image's rows.
  at::Tensor table;
  int band = 0;
  double share = 1;
  MomentAge age = MomentAge::kFresh;
};

// With x's own statistics, or else with those of the image of which it is a band. Unless the
// table is fresh, this replaces the band's entry. A negative variance counts as zero, or if it was
// corrected as the band's own.
ScaledTensor GroupNorm(const at::Tensor& x, const GroupNormParameters& parameters,
                       const GroupNormFusion& fusion, const BandMoments& bands = {});
// Writes the band's entry.
void GroupMoments(const at::Tensor& x, const at::Tensor& shift, const BandMoments& bands);

struct JoinedNorm {
  at::Tensor joined;  // The channels of x, then those of the skip.
  ScaledTensor normal;
};
JoinedNorm GroupNormOfJoined(const at::Tensor& x, const at::Tensor& skip,
                             const GroupNormParameters& parameters, const GroupNormFusion& fusion);

// Scales each row so that its largest magnitude is e4m3's. There is no calibration, and a token's
// result does not depend on the others in its batch.
ScaledTensor QuantiseRows(const at::Tensor& x);

// A sampler's step as weighted sums.
struct StepWeights {
  // Of the next latents.
  float latents = 0;
  float prediction = 0;
  float extra = 0;
  // Of the estimate of the clean latents.
  float estimate_latents = 0;
  float estimate_prediction = 0;
};
struct SamplerOperands {
  at::Tensor latents;     // fp32.
  at::Tensor extra;       // Like those, or undefined.
  at::Tensor prompted;    // As many values, of any dtype.
  at::Tensor unprompted;  // Undefined without guidance.
  float guidance = 1;
};
struct SamplerResult {
  at::Tensor latents;
  at::Tensor estimate;
};
SamplerResult SamplerStep(const SamplerOperands& operands, const StepWeights& weights);

// The values that share a minimum and a scale.
inline constexpr int64_t kLevelGroup = 256;

struct LevelRule {
  int bits = 0;  // 2, 4 or 8.
  // Keeps a group's range within this many standard deviations to either side of its mean.
  std::optional<double> deviations;
  // Rounds up or down at random, and not to the nearest level. It is of x's device.
  std::optional<at::Generator> dither;
};

// Of one row that EncodeLevels returns.
inline int64_t LevelBytes(int64_t values, int bits) {
  const int64_t groups = (values + kLevelGroup - 1) / kLevelGroup;
  return groups * 2 * int64_t{sizeof(float)} + (values * bits + 7) / 8;
}

// x: [rows, values], not empty. Returns [rows, bytes]: the minima of a row's groups, then their
// scales, both fp32, then the levels, with the earlier ones in a byte's lower bits.
at::Tensor EncodeLevels(const at::Tensor& x, const LevelRule& rule);
// Returns [rows, values].
at::Tensor DecodeLevels(const at::Tensor& encoded, int bits, int64_t values, at::ScalarType dtype);

}  // namespace tessera::kernels
