// The operations that layers are made of, cut where a kernel can fuse them. Pictures are
// channels-last throughout: contiguous [batch, height, width, channels]. An undefined tensor
// stands for an operand that is left out. choice.h says which form of an operation runs.
#pragma once

#include <cstdint>
#include <optional>

#include <ATen/ATen.h>

namespace tessera::kernels {

enum class Activation : uint8_t {
  kNone,
  kSilu,
  kGelu,
  kTanhGelu,
  kQuickGelu,
  kGeglu,  // The first half of the channels times GELU of the second.
};

// Copies a CPU tensor to `device` without waiting for the work that is queued there.
at::Tensor Upload(const at::Tensor& host, at::Device device);

// May overwrite x.
at::Tensor Activate(at::Tensor x, Activation activation);

// activation(x weight' + bias) + residual. x: [..., in]; weight: [out, in].
at::Tensor Linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                  Activation activation, const at::Tensor& residual);

// weight: [out, in, rows, columns], in channels-last memory. padding: {rows, columns}, each side.
at::Tensor Conv2d(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                  int64_t stride, at::IntArrayRef padding, const at::Tensor& residual);

// Doubles a picture by repeating pixels, less the last row or column where the target is odd.
at::Tensor UpsampleNearest(const at::Tensor& x, int64_t height, int64_t width);

// query: [batch, ..., channels]; key_value: [batch, ..., 2 * channels], keys first. Either may be a
// slice of wider channels. Scores are kept in fp32. Returns the shape of `query`. Causal
// attention takes a query for every key, or only the last one's. key_bias: [batch, keys], added to
// the scores.
at::Tensor Attention(const at::Tensor& query, const at::Tensor& key_value, int64_t head_size,
                     bool causal, const at::Tensor& key_bias = {});

// Along the last dimension. weight, bias: [channels].
at::Tensor LayerNorm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                     double epsilon);

// x over the root of its mean square along the last dimension.
at::Tensor RmsNorm(const at::Tensor& x, double epsilon);

// x (1 + scale) + shift.
at::Tensor Modulate(const at::Tensor& x, const at::Tensor& scale, const at::Tensor& shift);

// Turns each pair of neighbouring channels, as a complex number. turns: complex, half as wide as x.
at::Tensor Rotate(const at::Tensor& x, const at::Tensor& turns);

struct GroupNormParameters {
  int64_t groups = 0;
  double epsilon = 0;
  at::Tensor weight;  // [channels]
  at::Tensor bias;    // [channels]
};

// Normalises x + shift, where shift is [batch, channels], and applies SiLU if asked.
at::Tensor GroupNorm(const at::Tensor& x, const at::Tensor& shift,
                     const GroupNormParameters& parameters, bool silu);

// GroupNorm in two halves, so that the statistics can come from more than x.
// Returns the means of x + shift and of its square: [batch, 2, groups], fp32.
at::Tensor GroupMoments(const at::Tensor& x, const at::Tensor& shift, int64_t groups);
// [batch, groups].
at::Tensor VarianceOf(const at::Tensor& moments);
// mean, variance: [batch, groups], fp32. A negative variance counts as zero.
at::Tensor GroupNormApply(const at::Tensor& x, const at::Tensor& shift, const at::Tensor& mean,
                          const at::Tensor& variance, const GroupNormParameters& parameters,
                          bool silu);

struct Fp8Matrix {
  at::Tensor values;  // [rows, columns], e4m3.
  at::Tensor scales;  // [rows, 1], fp32: what to multiply the values by.
};

// Scales each row so that its largest magnitude is e4m3's.
Fp8Matrix QuantiseRows(const at::Tensor& matrix);

// The values that share a minimum and a scale.
inline constexpr int64_t kLevelGroup = 256;

struct LevelRule {
  int bits = 0;  // 2, 4 or 8.
  // Keeps a group's range within this many standard deviations to either side of its mean.
  std::optional<double> deviations;
  // Rounds up or down at random, and not to the nearest level. It is of x's device.
  std::optional<at::Generator> dither;
};

// x: [rows, values], not empty. Returns [rows, bytes]: the minima of a row's groups, then their
// scales, both fp32, then the levels, with the earlier ones in a byte's lower bits.
at::Tensor EncodeLevels(const at::Tensor& x, const LevelRule& rule);
// Returns [rows, values].
at::Tensor DecodeLevels(const at::Tensor& encoded, int bits, int64_t values, at::ScalarType dtype);

}  // namespace tessera::kernels
