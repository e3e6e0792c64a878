// The norms along a token's channels, on their kernels.
#include <bit>
#include <optional>

#include <c10/core/DeviceGuard.h>

#include "worker/kernels/fused_ops.h"
#include "worker/kernels/gpu/runtime.h"
#include "worker/kernels/operands.h"

namespace tessera::kernels {
namespace {

// As ModulatedNorm, with `scale_offset` in the place of its 1. The scale and the shift may be
// [channels].
ScaledTensor LaunchRowNorm(const at::Tensor& x, const Modulation& modulation, float scale_offset,
                           Precision precision) {
  const c10::DeviceGuard on_device(x.device());
  const at::Tensor dense_x = DenseSamples(x, x.sizes());
  const at::Tensor weight = Dense(modulation.weight, x.size(-1));
  const at::Tensor scales = DenseRows(modulation.scale, SamplesOf(x), x.size(-1));
  const at::Tensor shifts = DenseRows(modulation.shift, SamplesOf(x), x.size(-1));
  ScaledTensor y = precision == Precision::kSame
                       ? ScaledTensor(x.new_empty(x.sizes()))
                       : ScaledTensor(x.new_empty(x.sizes(), at::kFloat8_e4m3fn),
                                      x.new_empty(WithChannels(x, 1), at::kFloat));
  gpu::NormaliseRows({.shape = RowShapeOf(x, x.size(-1)),
                      .epsilon = static_cast<float>(modulation.epsilon),
                      .centred = modulation.centred,
                      .scale_offset = scale_offset,
                      .x = RowsIn(dense_x),
                      .weight = DataOf(weight),
                      .scale = PerSampleOf(scales),
                      .shift = PerSampleOf(shifts),
                      .y = y.values.data_ptr(),
                      .fp8_scales = FloatsOf(y.scales)},
                     gpu::CurrentStream());
  return y;
}

// All but the weights and RoPE. Empty if the kernel cannot take these heads where they lie.
std::optional<gpu::HeadNormArguments> HeadsOf(const at::Tensor& qk, int64_t head_size) {
  const int64_t pack = 16 / qk.element_size();
  if (!std::has_single_bit(static_cast<uint64_t>(head_size)) || head_size < pack ||
      head_size * qk.element_size() > gpu::HeadNormArguments::kMostHeadBytes ||
      qk.size(-1) % (2 * head_size) != 0 || !IsAligned(qk)) {
    return std::nullopt;
  }
  const gpu::RowShape shape = RowShapeOf(qk, qk.size(-1) / 2);
  const auto strides = at::detail::computeStride(
      qk.sizes(), qk.strides(), at::DimVector{SamplesOf(qk), shape.sample_rows, qk.size(-1)});
  if (!strides || (*strides)[2] != 1) return std::nullopt;
  const int64_t sample_stride = SamplesOf(qk) > 1 ? (*strides)[0] : 0;
  const int64_t row_stride = shape.sample_rows > 1 ? (*strides)[1] : 0;
  if (sample_stride % pack != 0 || row_stride % pack != 0) return std::nullopt;
  return {{.shape = shape,
           .head_size = static_cast<int>(head_size),
           .qk = qk.data_ptr(),
           .sample_stride = sample_stride,
           .row_stride = row_stride}};
}

}  // namespace

ScaledTensor FusedOps::LayerNorm(const at::Tensor& x, const at::Tensor& weight,
                                 const at::Tensor& bias, double epsilon,
                                 Precision precision) const {
  if (!Uses(Form::kRowNorm) || !AreAlike(x, {weight, bias}) || !HasShape(weight, x.size(-1)) ||
      !HasShape(bias, x.size(-1))) {
    return AtenOps::LayerNorm(x, weight, bias, epsilon, precision);
  }
  // As a scale, the weight is fetched while the sums are taken.
  return LaunchRowNorm(x, {.epsilon = epsilon, .centred = true, .scale = weight, .shift = bias},
                       /*scale_offset=*/0, precision);
}

ScaledTensor FusedOps::ModulatedNorm(const at::Tensor& x, const Modulation& modulation,
                                     Precision precision) const {
  if (!Uses(Form::kRowNorm) ||
      !AreAlike(x, {modulation.weight, modulation.scale, modulation.shift}))
    return AtenOps::ModulatedNorm(x, modulation, precision);
  return LaunchRowNorm(x, modulation, /*scale_offset=*/1, precision);
}

at::Tensor FusedOps::AddNormalised(const at::Tensor& residual, const at::Tensor& x,
                                   const at::Tensor& weight, double epsilon,
                                   const at::Tensor& gate) const {
  if (!Uses(Form::kRowNorm) || !AreAlike(x, {residual, weight, gate}) ||
      !HasShape(residual, x.sizes()) || !HasShape(weight, x.size(-1))) {
    return AtenOps::AddNormalised(residual, x, weight, epsilon, gate);
  }
  const c10::DeviceGuard on_device(x.device());
  const at::Tensor dense_x = DenseSamples(x, x.sizes());
  const at::Tensor dense_residual = DenseSamples(residual, x.sizes());
  const at::Tensor dense_weight = weight.contiguous();
  const at::Tensor gates = DenseRows(gate, SamplesOf(x), x.size(-1));
  at::Tensor y = x.new_empty(x.sizes());
  gpu::AddNormalised({.shape = RowShapeOf(x, x.size(-1)),
                      .epsilon = static_cast<float>(epsilon),
                      .x = RowsIn(dense_x),
                      .residual = RowsIn(dense_residual),
                      .weight = DataOf(dense_weight),
                      .gate = PerSampleOf(gates),
                      .y = y.data_ptr()},
                     gpu::CurrentStream());
  return y;
}

void FusedOps::NormaliseHeads(const at::Tensor& qk, const at::Tensor& query_weight,
                              const at::Tensor& key_weight, double epsilon,
                              const at::Tensor& rope) const {
  const auto plain = [&] { AtenOps::NormaliseHeads(qk, query_weight, key_weight, epsilon, rope); };
  const int64_t head_size = query_weight.numel();
  const auto fits = [&](const at::Tensor& weight) {
    return HasShape(weight, head_size) && weight.is_contiguous() && IsAligned(weight);
  };
  if (!Uses(Form::kQkNorm) || !AreAlike(qk, {query_weight, key_weight}) || !fits(query_weight) ||
      !fits(key_weight) ||
      (rope.defined() &&
       (rope.scalar_type() != at::kComplexFloat || rope.device() != qk.device()))) {
    return plain();
  }
  std::optional<gpu::HeadNormArguments> arguments = HeadsOf(qk, head_size);
  if (!arguments) return plain();
  const c10::DeviceGuard on_device(qk.device());
  const at::Tensor dense_rope = DenseSamples(rope, WithChannels(qk, head_size / 2));
  arguments->rope = RowsIn(dense_rope);
  arguments->rope.sample_stride *= 2;  // From complex numbers to floats.
  if (!IsAligned(dense_rope) || arguments->rope.sample_stride % 4 != 0) return plain();
  arguments->epsilon = static_cast<float>(epsilon);
  arguments->query_weight = DataOf(query_weight);
  arguments->key_weight = DataOf(key_weight);
  gpu::NormaliseHeads(*arguments, gpu::CurrentStream());
}

void FusedOps::NormaliseQk(const at::Tensor& x, const at::Tensor& weight, double epsilon,
                           const at::Tensor& rope) const {
  const auto strides =
      x.numel() == 0
          ? std::nullopt
          : at::detail::computeStride(x.sizes(), x.strides(), at::DimVector{RowsOf(x), x.size(-1)});
  if (!Uses(Form::kQkNorm) || !AreAlike(x, {weight}) || weight.dim() != 2 ||
      weight.numel() != x.size(-1) || weight.size(1) % 8 != 0 || !weight.is_contiguous() ||
      !strides || (*strides)[0] % 8 != 0 || (*strides)[1] != 1 || !IsAligned(x) ||
      !IsAligned(weight) || !IsAligned(rope) ||
      (rope.defined() && rope.scalar_type() != at::kComplexFloat)) {
    return AtenOps::NormaliseQk(x, weight, epsilon, rope);
  }
  const c10::DeviceGuard on_device(x.device());
  const at::Tensor dense_rope = Dense(rope, WithChannels(x, weight.size(1) / 2));
  gpu::NormaliseQk({.element = ElementOf(x),
                    .rows = RowsOf(x),
                    .sections = weight.size(0),
                    .channels = weight.size(1),
                    .epsilon = static_cast<float>(epsilon),
                    .x = x.data_ptr(),
                    .row_stride = (*strides)[0],
                    .weight = DataOf(weight),
                    .rope = static_cast<const float*>(DataOf(dense_rope))},
                   gpu::CurrentStream());
}

}  // namespace tessera::kernels
