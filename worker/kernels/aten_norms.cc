// The norms in plain ATen.
#include <algorithm>
#include <vector>

#include <c10/core/GradMode.h>

#include "worker/kernels/aten_ops.h"
#include "worker/kernels/gpu/kernels.h"

namespace tessera::kernels {
namespace {

// ATen's channels-last group norm adds up pixel after pixel in fp32. On values of unit size that is
// off by 6e-5 at this many pixels, and by 2e-3 at 1024x1024, which shows in the image.
constexpr int64_t kMostPixelsForRunningSums = int64_t{256} * 256;

// Runs of rows, whose copies in fp32 stay in a CPU's cache.
std::vector<at::Tensor> CacheSizedRows(const at::Tensor& x) {
  constexpr int64_t kValues = 1 << 17;
  const int64_t row_values = std::max<int64_t>(1, x.size(0) * x.size(2) * x.size(3));
  return x.split(std::max<int64_t>(1, kValues / row_values), 1);
}

// The means of x and of its square: [batch, 2, channels], fp32.
at::Tensor ChannelMoments(const at::Tensor& x) {
  const int64_t count = x.size(1) * x.size(2);
  // On a GPU the norm needs no fp32 copy; on a CPU it is slow across rows.
  if (!x.is_cpu()) {
    const at::Tensor pixels = x.flatten(1, 2);
    const at::Tensor norm = at::linalg_vector_norm(pixels, 2, 1, /*keepdim=*/false, at::kFloat);
    return at::stack({pixels.mean(1, /*keepdim=*/false, at::kFloat), norm.square() / count}, 1);
  }
  std::vector<at::Tensor> sums;
  for (const at::Tensor& rows : CacheSizedRows(x)) {
    const at::Tensor pixels = rows.flatten(1, 2).to(at::kFloat);
    sums.push_back(at::stack({pixels.sum(1), pixels.square().sum(1)}, 1));
  }
  return at::stack(sums).sum(0) / count;
}

// The means of x + shift and of its square: [batch, 2, groups].
at::Tensor OwnMoments(const at::Tensor& x, const at::Tensor& shift, int64_t groups) {
  const at::Tensor moments = ChannelMoments(x);
  at::Tensor mean = moments.select(1, 0);
  at::Tensor mean_square = moments.select(1, 1);
  if (shift.defined()) {
    const at::Tensor shifted_mean = mean + shift;
    mean_square = at::addcmul(mean_square, shift, mean + shifted_mean);
    mean = shifted_mean;
  }
  return at::stack({mean, mean_square}, 1).unflatten(2, {groups, -1}).mean(3);
}

// Both [batch, groups].
struct GroupStatistics {
  explicit GroupStatistics(const at::Tensor& moments)
      : mean(moments.select(1, 0)), variance(at::addcmul(moments.select(1, 1), mean, mean, -1)) {}

  at::Tensor mean;
  at::Tensor variance;
};

GroupStatistics ImageStatistics(const at::Tensor& x, const at::Tensor& shift, int64_t groups,
                                const BandMoments& bands) {
  const auto& [table, band, share, age] = bands;
  if (table.defined() && age == MomentAge::kFresh) return GroupStatistics(table.sum(0));
  const at::Tensor own = OwnMoments(x, shift, groups);
  if (!table.defined()) return GroupStatistics(own);
  const at::Tensor entry = table[band];
  if (age == MomentAge::kStale) {
    entry.copy_(own * share);
    return GroupStatistics(table.sum(0));
  }
  GroupStatistics corrected(table.sum(0) + (own - entry / share));
  corrected.variance =
      at::where(corrected.variance < 0, GroupStatistics(own).variance, corrected.variance);
  entry.copy_(own * share);
  return corrected;
}

at::Tensor NormaliseGroups(const at::Tensor& x, const at::Tensor& shift,
                           const GroupStatistics& statistics,
                           const GroupNormParameters& parameters) {
  const auto grouped = [&](const at::Tensor& channels) {
    return channels.unflatten(-1, {parameters.groups, -1});
  };
  // Everything folds into one fp32 scale and offset for each sample and channel.
  const at::Tensor scale =
      (statistics.variance.clamp_min(0) + parameters.epsilon).rsqrt().unsqueeze(2) *
      grouped(parameters.weight);
  const at::Tensor mean = statistics.mean.unsqueeze(2);
  const at::Tensor centre = shift.defined() ? mean - grouped(shift) : mean;
  const at::Tensor offset = PerSample((grouped(parameters.bias) - centre * scale).flatten(1), x);
  const at::Tensor factor = PerSample(scale.flatten(1), x);
  at::Tensor y = at::empty_like(x);
  if (c10::GradMode::is_enabled()) return y.copy_(at::addcmul(offset, x, factor));
  // The same with no fp32 result in between, which autograd cannot follow.
  if (!x.is_cpu() || x.scalar_type() == at::kFloat) return at::addcmul_out(y, offset, x, factor);
  // A CPU makes one all the same, and an fp32 copy of x.
  const std::vector<at::Tensor> inputs = CacheSizedRows(x);
  std::vector<at::Tensor> outputs = CacheSizedRows(y);
  for (size_t i = 0; i < inputs.size(); ++i) at::addcmul_out(outputs[i], offset, inputs[i], factor);
  return y;
}

}  // namespace

ScaledTensor AtenOps::LayerNorm(const at::Tensor& x, const at::Tensor& weight,
                                const at::Tensor& bias, double epsilon, Precision precision) const {
  const at::Tensor y = at::layer_norm(x, weight.sizes(), weight, bias, epsilon);
  return precision == Precision::kFp8 ? QuantiseRows(y) : y;
}

at::Tensor RmsNorm(const at::Tensor& x, double epsilon) {
  return at::rms_norm(x, {x.size(-1)}, /*weight=*/{}, epsilon);
}

ScaledTensor AtenOps::ModulatedNorm(const at::Tensor& x, const Modulation& modulation,
                                    Precision precision) const {
  const auto& [epsilon, centred, weight, scale, shift] = modulation;
  at::Tensor y = centred ? at::layer_norm(x, {x.size(-1)}, /*weight=*/{}, /*bias=*/{}, epsilon)
                         : RmsNorm(x, epsilon);
  if (weight.defined()) y = y * weight;
  if (scale.defined() && shift.defined()) {
    y = at::addcmul(PerSample(shift, x), y, PerSample(scale + 1, x));
  } else if (scale.defined()) {
    y = y * PerSample(scale + 1, x);
  } else if (shift.defined()) {
    y = y + PerSample(shift, x);
  }
  return precision == Precision::kFp8 ? QuantiseRows(y) : y;
}

at::Tensor AtenOps::AddNormalised(const at::Tensor& residual, const at::Tensor& x,
                                  const at::Tensor& weight, double epsilon,
                                  const at::Tensor& gate) const {
  const at::Tensor normal = RmsNorm(x, epsilon) * weight;
  return gate.defined() ? at::addcmul(residual, normal, PerSample(gate.tanh(), x))
                        : residual + normal;
}

void AtenOps::NormaliseHeads(const at::Tensor& qk, const at::Tensor& query_weight,
                             const at::Tensor& key_weight, double epsilon,
                             const at::Tensor& rope) const {
  if (qk.numel() == 0) return;
  const at::Tensor heads = qk.unflatten(-1, {2, -1, query_weight.size(0)});
  const at::Tensor normal =
      RmsNorm(heads, epsilon) * at::stack({query_weight, key_weight}).unsqueeze(1);
  heads.copy_(rope.defined() ? Rotate(normal, rope.unsqueeze(-2).unsqueeze(-2)) : normal);
}

void AtenOps::NormaliseQk(const at::Tensor& x, const at::Tensor& weight, double epsilon,
                          const at::Tensor& rope) const {
  at::Tensor sections = x.unflatten(-1, weight.sizes());
  if (rope.defined()) {
    sections.copy_(Rotate(RmsNorm(sections, epsilon) * weight, rope.unsqueeze(-2)));
  } else {
    at::mul_out(sections, RmsNorm(sections, epsilon), weight);
  }
}

at::Tensor GroupNormFp8Scale(const GroupNormParameters& parameters) {
  if (parameters.weight.is_meta()) return parameters.weight.new_empty({1}, at::kFloat);
  constexpr double kDeviations = 128;
  const at::Tensor largest = at::add(parameters.bias.to(at::kFloat).abs(),
                                     parameters.weight.to(at::kFloat).abs(), kDeviations)
                                 .amax(0, /*keepdim=*/true);
  return (largest / gpu::kLargestFp8).clamp_min_(gpu::kLeastFp8Scale).log2_().ceil_().exp2_();
}

ScaledTensor AtenOps::GroupNorm(const at::Tensor& x, const GroupNormParameters& parameters,
                                const GroupNormFusion& fusion, const BandMoments& bands) const {
  const auto& [shift, silu, precision] = fusion;
  // Only on a CPU does ATen's own take channels last. Elsewhere it would transpose there and back.
  const at::Tensor normal =
      x.is_cpu() && !bands.table.defined() && x.size(1) * x.size(2) <= kMostPixelsForRunningSums
          ? ChannelsLast(
                at::group_norm(ChannelsFirst(shift.defined() ? x + PerSample(shift, x) : x),
                               parameters.groups, parameters.weight, parameters.bias,
                               parameters.epsilon))
                .contiguous()
          : NormaliseGroups(x, shift, ImageStatistics(x, shift, parameters.groups, bands),
                            parameters);
  const at::Tensor y = Activate(normal, silu ? Activation::kSilu : Activation::kNone);
  if (precision == Precision::kSame) return y;
  // Without the clamp, what is too large would become NaN.
  const at::Tensor units = (y / parameters.fp8_scale).clamp_(-gpu::kLargestFp8, gpu::kLargestFp8);
  return {units.to(at::kFloat8_e4m3fn), parameters.fp8_scale};
}

void AtenOps::GroupMoments(const at::Tensor& x, const at::Tensor& shift,
                           const BandMoments& bands) const {
  at::Tensor entry = bands.table[bands.band];
  entry.copy_(OwnMoments(x, shift, entry.size(2)) * bands.share);
}

JoinedNorm AtenOps::GroupNormOfJoined(const at::Tensor& x, const at::Tensor& skip,
                                      const GroupNormParameters& parameters,
                                      const GroupNormFusion& fusion) const {
  const at::Tensor joined = at::cat({x, skip}, -1);
  return {joined, GroupNorm(joined, parameters, fusion, {})};
}

}  // namespace tessera::kernels
