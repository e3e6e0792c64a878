#include "worker/kernels/fused_ops.h"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include <c10/core/DeviceGuard.h>

#include "worker/kernels/gpu/kernels.h"
#include "worker/kernels/gpu/runtime.h"

namespace tessera::kernels {
namespace {

bool IsElement(at::ScalarType dtype) {
  return dtype == at::kFloat || dtype == at::kHalf || dtype == at::kBFloat16;
}

// Whether a kernel can read x and, as the same type, whichever of `others` are defined.
bool AreAlike(const at::Tensor& x, std::initializer_list<at::Tensor> others) {
  const at::ScalarType dtype = x.scalar_type();
  return IsElement(dtype) && x.dim() > 0 && x.numel() > 0 &&
         std::ranges::all_of(others, [&](const at::Tensor& other) {
           return !other.defined() ||
                  (other.scalar_type() == dtype && other.device() == x.device());
         });
}

bool HasShape(const at::Tensor& x, at::IntArrayRef shape) {
  return x.defined() && x.sizes() == shape;
}

gpu::Element ElementOf(const at::Tensor& x) {
  if (x.scalar_type() == at::kFloat) return gpu::Element::kFp32;
  return x.scalar_type() == at::kHalf ? gpu::Element::kFp16 : gpu::Element::kBf16;
}

int64_t RowsOf(const at::Tensor& x) { return x.numel() / x.size(-1); }

const void* DataOf(const at::Tensor& x) { return x.defined() ? x.const_data_ptr() : nullptr; }

// x broadcast to `shape` and contiguous. Throws if it does not broadcast.
at::Tensor Dense(const at::Tensor& x, at::IntArrayRef shape) {
  return x.defined() ? x.expand(shape).contiguous() : x;
}

// Like Dense, but it leaves the gaps between rows, as in a slice of wider ones.
at::Tensor DenseRows(const at::Tensor& x, int64_t rows, int64_t columns) {
  if (!x.defined()) return x;
  const at::Tensor whole = x.expand({rows, columns});
  return whole.stride(1) == 1 ? whole : whole.contiguous();
}

gpu::LevelFormat LevelFormatOf(const at::Tensor& x, int bits) {
  TORCH_CHECK(x.dim() == 2 && (bits == 2 || bits == 4 || bits == 8),
              "levels are of a matrix and have 2, 4 or 8 bits, not of ", x.sizes(), " with ", bits);
  return {.element = ElementOf(x), .rows = x.size(0), .values = x.size(1), .bits = bits};
}

// A group norm's tensors, laid out for the kernels.
class GroupOperands {
 public:
  static bool Fit(const at::Tensor& x, const at::Tensor& shift, int64_t groups) {
    return AreAlike(x, {shift}) && x.dim() == 4 && groups > 0 && x.size(3) % groups == 0 &&
           x.size(3) / groups <= gpu::kMaxChannelsPerGroup;
  }

  static bool Fit(const at::Tensor& x, const at::Tensor& shift,
                  const GroupNormParameters& parameters) {
    return Fit(x, shift, parameters.groups) && AreAlike(x, {parameters.weight, parameters.bias}) &&
           HasShape(parameters.weight, x.size(3)) && HasShape(parameters.bias, x.size(3));
  }

  GroupOperands(const at::Tensor& x, const at::Tensor& shift, const GroupNormParameters& parameters)
      : x_(x.contiguous()),
        shift_(DenseRows(shift, x.size(0), x.size(3))),
        parameters_{parameters.groups, parameters.epsilon, Dense(parameters.weight, x.size(3)),
                    Dense(parameters.bias, x.size(3))} {}

  gpu::GroupInput Input() const {
    return {.element = ElementOf(x_),
            .batch = x_.size(0),
            .pixels = x_.size(1) * x_.size(2),
            .channels = x_.size(3),
            .groups = parameters_.groups,
            .x = DataOf(x_),
            .shift = {DataOf(shift_), shift_.defined() ? shift_.stride(0) : 0}};
  }

  gpu::GroupOutput Output(const at::Tensor& y, bool silu) const {
    return {.epsilon = static_cast<float>(parameters_.epsilon),
            .silu = silu,
            .weight = DataOf(parameters_.weight),
            .bias = DataOf(parameters_.bias),
            .y = y.data_ptr()};
  }

  at::Tensor NewScratch() const {
    return x_.new_empty({x_.size(0), parameters_.groups, gpu::kScratchPerGroup}, at::kFloat);
  }

 private:
  at::Tensor x_;
  at::Tensor shift_;
  GroupNormParameters parameters_;
};

}  // namespace

at::Tensor FusedOps::Activate(at::Tensor x, Activation activation) const {
  if (activation != Activation::kGeglu || !AreAlike(x, {}) || x.size(-1) % 2 != 0) {
    return AtenOps::Activate(std::move(x), activation);
  }
  const c10::DeviceGuard on_device(x.device());
  x = x.contiguous();
  at::DimVector shape(x.sizes());
  shape.back() /= 2;
  at::Tensor y = x.new_empty(shape);
  gpu::Geglu({.element = ElementOf(x),
              .rows = RowsOf(y),
              .channels = y.size(-1),
              .x = DataOf(x),
              .y = y.data_ptr()},
             gpu::CurrentStream());
  return y;
}

at::Tensor FusedOps::Linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                            Activation activation, const at::Tensor& residual) const {
  const auto in_aten = [&] { return AtenOps::Linear(x, weight, bias, activation, residual); };
  if (!AreAlike(x, {weight, bias, residual}) || weight.numel() == 0 || !weight.is_contiguous() ||
      !HasShape(weight, {weight.size(0), x.size(-1)})) {
    return in_aten();
  }
  const c10::DeviceGuard on_device(x.device());
  at::DimVector shape(x.sizes());
  shape.back() = weight.size(0);
  // The epilogue's addition would come before the activation.
  const bool is_activated = activation != Activation::kNone;
  const at::Tensor addend = is_activated ? at::Tensor() : Dense(residual, shape);
  const at::Tensor dense_x = x.contiguous();
  const at::Tensor dense_bias = Dense(bias, shape.back());
  const at::Tensor product = x.new_empty(shape);
  if (!gpu::Multiply({.element = ElementOf(x),
                      .rows = RowsOf(x),
                      .in = x.size(-1),
                      .out = shape.back(),
                      .x = DataOf(dense_x),
                      .weight = DataOf(weight),
                      .bias = DataOf(dense_bias),
                      .residual = DataOf(addend),
                      .y = product.data_ptr()})) {
    return in_aten();
  }
  const at::Tensor y = Activate(product, activation);
  return is_activated && residual.defined() ? y.add_(residual) : y;
}

at::Tensor FusedOps::Conv2d(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                            int64_t stride, at::IntArrayRef padding,
                            const at::Tensor& residual) const {
  if (!AreAlike(x, {bias, residual}) || !HasShape(bias, weight.size(0))) {
    return AtenOps::Conv2d(x, weight, bias, stride, padding, residual);
  }
  const c10::DeviceGuard on_device(x.device());
  at::Tensor y = AtenOps::Conv2d(x, weight, /*bias=*/{}, stride, padding, /*residual=*/{});
  const at::Tensor dense_bias = bias.contiguous();
  const at::Tensor dense_residual = Dense(residual, y.sizes());
  gpu::AddBias({.element = ElementOf(y),
                .rows = RowsOf(y),
                .channels = y.size(-1),
                .bias = DataOf(dense_bias),
                .residual = DataOf(dense_residual),
                .y = y.data_ptr()},
               gpu::CurrentStream());
  return y;
}

at::Tensor FusedOps::LayerNorm(const at::Tensor& x, const at::Tensor& weight,
                               const at::Tensor& bias, double epsilon) const {
  if (!AreAlike(x, {weight, bias}) || !HasShape(weight, x.size(-1)) ||
      !HasShape(bias, x.size(-1))) {
    return AtenOps::LayerNorm(x, weight, bias, epsilon);
  }
  const c10::DeviceGuard on_device(x.device());
  const at::Tensor dense_x = x.contiguous();
  const at::Tensor dense_weight = weight.contiguous();
  const at::Tensor dense_bias = bias.contiguous();
  at::Tensor y = x.new_empty(x.sizes());
  gpu::LayerNorm({.element = ElementOf(x),
                  .rows = RowsOf(x),
                  .channels = x.size(-1),
                  .epsilon = static_cast<float>(epsilon),
                  .x = DataOf(dense_x),
                  .weight = DataOf(dense_weight),
                  .bias = DataOf(dense_bias),
                  .y = y.data_ptr()},
                 gpu::CurrentStream());
  return y;
}

at::Tensor FusedOps::GroupNorm(const at::Tensor& x, const at::Tensor& shift,
                               const GroupNormParameters& parameters, bool silu) const {
  if (!GroupOperands::Fit(x, shift, parameters)) {
    return AtenOps::GroupNorm(x, shift, parameters, silu);
  }
  const c10::DeviceGuard on_device(x.device());
  const GroupOperands operands(x, shift, parameters);
  const at::Tensor scratch = operands.NewScratch();
  at::Tensor y = x.new_empty(x.sizes());
  gpu::GroupNorm(operands.Input(), scratch.data_ptr<float>(), operands.Output(y, silu),
                 gpu::CurrentStream());
  return y;
}

at::Tensor FusedOps::GroupMoments(const at::Tensor& x, const at::Tensor& shift,
                                  int64_t groups) const {
  if (!GroupOperands::Fit(x, shift, groups)) return AtenOps::GroupMoments(x, shift, groups);
  const c10::DeviceGuard on_device(x.device());
  const GroupOperands operands(x, shift, {.groups = groups});
  const at::Tensor scratch = operands.NewScratch();
  at::Tensor moments = scratch.new_empty({x.size(0), 2, groups});
  gpu::GroupMoments(operands.Input(), scratch.data_ptr<float>(), moments.data_ptr<float>(),
                    gpu::CurrentStream());
  return moments;
}

at::Tensor FusedOps::GroupNormApply(const at::Tensor& x, const at::Tensor& shift,
                                    const at::Tensor& mean, const at::Tensor& variance,
                                    const GroupNormParameters& parameters, bool silu) const {
  if (!GroupOperands::Fit(x, shift, parameters) || !AreAlike(mean, {variance}) ||
      mean.scalar_type() != at::kFloat || mean.device() != x.device()) {
    return AtenOps::GroupNormApply(x, shift, mean, variance, parameters, silu);
  }
  const c10::DeviceGuard on_device(x.device());
  const GroupOperands operands(x, shift, parameters);
  const at::Tensor means = DenseRows(mean, x.size(0), parameters.groups);
  const at::Tensor variances = DenseRows(variance, x.size(0), parameters.groups);
  at::Tensor y = x.new_empty(x.sizes());
  gpu::GroupNormApply(operands.Input(),
                      {.mean = {means.const_data_ptr<float>(), means.stride(0)},
                       .variance = {variances.const_data_ptr<float>(), variances.stride(0)}},
                      operands.Output(y, silu), gpu::CurrentStream());
  return y;
}

Fp8Matrix FusedOps::QuantiseRows(const at::Tensor& matrix) const {
  if (!AreAlike(matrix, {}) || matrix.dim() != 2) return AtenOps::QuantiseRows(matrix);
  const c10::DeviceGuard on_device(matrix.device());
  const at::Tensor x = matrix.contiguous();
  Fp8Matrix result = {x.new_empty(x.sizes(), at::kFloat8_e4m3fn),
                      x.new_empty({x.size(0), 1}, at::kFloat)};
  gpu::QuantiseRows({.element = ElementOf(x),
                     .rows = x.size(0),
                     .channels = x.size(1),
                     .x = DataOf(x),
                     .values = result.values.data_ptr(),
                     .scales = result.scales.data_ptr<float>()},
                    gpu::CurrentStream());
  return result;
}

static_assert(kLevelGroup == gpu::LevelFormat::kGroup);

at::Tensor FusedOps::EncodeLevels(const at::Tensor& x, const LevelRule& rule) const {
  if (!AreAlike(x, {}) || rule.dither) return AtenOps::EncodeLevels(x, rule);
  const c10::DeviceGuard on_device(x.device());
  const at::Tensor dense_x = x.contiguous();
  const gpu::LevelFormat format = LevelFormatOf(x, rule.bits);
  at::Tensor encoded = x.new_empty({format.rows, format.RowBytes()}, at::kByte);
  gpu::EncodeLevels(format, static_cast<float>(rule.deviations.value_or(0)), DataOf(dense_x),
                    encoded.data_ptr<uint8_t>(), gpu::CurrentStream());
  return encoded;
}

at::Tensor FusedOps::DecodeLevels(const at::Tensor& encoded, int bits, int64_t values,
                                  at::ScalarType dtype) const {
  if (!IsElement(dtype)) return AtenOps::DecodeLevels(encoded, bits, values, dtype);
  const c10::DeviceGuard on_device(encoded.device());
  at::Tensor x = encoded.new_empty({encoded.size(0), values}, dtype);
  const gpu::LevelFormat format = LevelFormatOf(x, bits);
  TORCH_CHECK(HasShape(encoded, {format.rows, format.RowBytes()}), "a row of ", values,
              " values at ", bits, " bits takes ", format.RowBytes(),
              " bytes, but the encoding's shape is ", encoded.sizes());
  const at::Tensor dense = encoded.contiguous();
  gpu::DecodeLevels(format, dense.const_data_ptr<uint8_t>(), x.data_ptr(), gpu::CurrentStream());
  return x;
}

}  // namespace tessera::kernels
