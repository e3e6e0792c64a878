// The fused operations that are neither products nor norms.
#include "worker/kernels/fused_ops.h"

#include <optional>
#include <utility>

#include <c10/core/DeviceGuard.h>

#include "worker/kernels/gpu/hopper/product.h"
#include "worker/kernels/gpu/runtime.h"
#include "worker/kernels/operands.h"

namespace tessera::kernels {
namespace {

// Empty unless both tensors are samples of rows that are dense and equally far apart.
std::optional<gpu::CopyArguments::Block> BlockOf(const Copy& copy) {
  const at::Tensor& to = copy.to;
  const at::Tensor& from = copy.from.defined() ? copy.from : to;
  if (to.dim() < 2 || from.sizes() != to.sizes() || from.dtype() != to.dtype() ||
      from.device() != to.device()) {
    return std::nullopt;
  }
  const at::DimVector shape = {to.size(0), RowsOf(to) / to.size(0), to.size(-1)};
  const auto to_strides = at::detail::computeStride(to.sizes(), to.strides(), shape);
  const auto from_strides = at::detail::computeStride(from.sizes(), from.strides(), shape);
  if (!to_strides || !from_strides || (*to_strides)[2] != 1 || (*from_strides)[2] != 1)
    return std::nullopt;
  const int64_t size = to.element_size();
  return {{.batch = shape[0],
           .rows = shape[1],
           .row_bytes = shape[2] * size,
           .to = to.data_ptr(),
           .from = DataOf(copy.from),
           .to_strides = {(*to_strides)[0] * size, (*to_strides)[1] * size},
           .from_strides = {(*from_strides)[0] * size, (*from_strides)[1] * size}}};
}

ScaledTensor LaunchQuantise(const at::Tensor& x, Activation activation) {
  const c10::DeviceGuard on_device(x.device());
  const at::Tensor dense_x = DenseSamples(x, x.sizes());
  const int64_t channels = x.size(-1) / (IsGated(activation) ? 2 : 1);
  ScaledTensor result(x.new_empty(WithChannels(x, channels), at::kFloat8_e4m3fn),
                      x.new_empty(WithChannels(x, 1), at::kFloat));
  gpu::QuantiseRows({.shape = RowShapeOf(x, channels),
                     .activation = activation,
                     .x = RowsIn(dense_x),
                     .values = result.values.data_ptr(),
                     .scales = FloatsOf(result.scales)},
                    gpu::CurrentStream());
  return result;
}

gpu::LevelFormat LevelFormatOf(const at::Tensor& x, int bits) {
  TORCH_CHECK(x.dim() == 2 && (bits == 2 || bits == 4 || bits == 8),
              "levels are of a matrix and have 2, 4 or 8 bits, not of ", x.sizes(), " with ", bits);
  return {.element = ElementOf(x), .rows = x.size(0), .values = x.size(1), .bits = bits};
}

}  // namespace

bool FusedOps::Uses(Form form) const {
  const bool needs_hopper =
      form == Form::kHopperLinear || form == Form::kHopperConv || form == Form::kHopperAttention;
  return forms_.contains(form) && (!needs_hopper || gpu::hopper::IsPresent());
}

void FusedOps::CopyAll(std::span<const Copy> copies) const {
  if (!Uses(Form::kCopy) || copies.empty()) return AtenOps::CopyAll(copies);
  const c10::DeviceGuard on_device(copies[0].to.device());
  gpu::CopyArguments arguments = {};
  for (const Copy& copy : copies) {
    if (copy.to.numel() == 0) continue;
    const std::optional<gpu::CopyArguments::Block> block = BlockOf(copy);
    if (!block) {
      AtenOps::CopyAll({&copy, 1});
      continue;
    }
    if (arguments.count == gpu::CopyArguments::kMostBlocks)
      gpu::CopyBlocks(std::exchange(arguments, {}), gpu::CurrentStream());
    arguments.blocks[arguments.count++] = *block;
  }
  if (arguments.count > 0) gpu::CopyBlocks(arguments, gpu::CurrentStream());
}

at::Tensor FusedOps::Activate(at::Tensor x, Activation activation) const {
  return ApplyEpilogue(std::move(x), activation, /*residual=*/{}, /*gate=*/{}, /*out=*/{});
}

at::Tensor FusedOps::ApplyEpilogue(at::Tensor product, Activation activation,
                                   const at::Tensor& residual, const at::Tensor& gate,
                                   const at::Tensor& out) const {
  const bool is_gated = IsGated(activation);
  const auto plain = [&] {
    return AtenOps::ApplyEpilogue(product, activation, residual, gate, out);
  };
  const bool is_idle =
      activation == Activation::kNone && !residual.defined() && !gate.defined() && !out.defined();
  if (is_idle || !Uses(Form::kEpilogue) || !gpu::HasKernel(activation) ||
      !AreAlike(product, {residual, gate, out}) || (is_gated && product.size(-1) % 2 != 0)) {
    return plain();
  }
  const at::DimVector shape = WithChannels(product, product.size(-1) / (is_gated ? 2 : 1));
  if (out.defined() && (!HasShape(out, shape) || !HasDenseSamples(out))) return plain();
  const c10::DeviceGuard on_device(product.device());
  const at::Tensor x = product.contiguous();
  const at::Tensor gates = DenseRows(gate, SamplesOf(x), shape.back());
  const at::Tensor dense_residual = DenseSamples(residual, shape);
  at::Tensor y = out.defined() ? out : is_gated ? x.new_empty(shape) : x;
  gpu::ApplyEpilogue({.shape = RowShapeOf(x, shape.back()),
                      .activation = activation,
                      .x = DataOf(x),
                      .gate = PerSampleOf(gates),
                      .residual = RowsIn(dense_residual),
                      .y = y.data_ptr(),
                      .y_sample_stride = RowsIn(y).sample_stride},
                     gpu::CurrentStream());
  return y;
}

SamplerResult FusedOps::SamplerStep(const SamplerOperands& operands,
                                    const StepWeights& weights) const {
  const auto& [latents, extra, prompted, unprompted, guidance] = operands;
  if (!Uses(Form::kSampler) || latents.scalar_type() != at::kFloat || !AreAlike(latents, {extra}) ||
      !AreAlike(prompted, {unprompted}) || prompted.numel() != latents.numel()) {
    return AtenOps::SamplerStep(operands, weights);
  }
  const c10::DeviceGuard on_device(latents.device());
  const SamplerOperands dense = {latents.contiguous(), Dense(extra, latents.sizes()),
                                 prompted.contiguous(), Dense(unprompted, prompted.sizes())};
  SamplerResult result = {latents.new_empty(latents.sizes()), latents.new_empty(latents.sizes())};
  gpu::SamplerStep({.element = ElementOf(prompted),
                    .values = latents.numel(),
                    .guidance = guidance,
                    .weights = {weights.latents, weights.prediction, weights.extra,
                                weights.estimate_latents, weights.estimate_prediction},
                    .prompted = DataOf(dense.prompted),
                    .unprompted = DataOf(dense.unprompted),
                    .latents = FloatsOf(dense.latents),
                    .extra = FloatsOf(dense.extra),
                    .next = FloatsOf(result.latents),
                    .estimate = FloatsOf(result.estimate)},
                   gpu::CurrentStream());
  return result;
}

ScaledTensor FusedOps::QuantiseRows(const at::Tensor& x) const {
  if (!Uses(Form::kQuantise) || !AreAlike(x, {})) return AtenOps::QuantiseRows(x);
  return LaunchQuantise(x, Activation::kNone);
}

ScaledTensor FusedOps::ActivateAndQuantise(const at::Tensor& x, Activation activation) const {
  const bool takes_one_pass = Uses(Form::kQuantise) && gpu::HasKernel(activation) &&
                              AreAlike(x, {}) && x.element_size() == 2 && x.size(-1) % 16 == 0 &&
                              x.is_contiguous() && IsAligned(x);
  return takes_one_pass ? LaunchQuantise(x, activation) : QuantiseRows(Activate(x, activation));
}

static_assert(kLevelGroup == gpu::LevelFormat::kGroup);

at::Tensor FusedOps::EncodeLevels(const at::Tensor& x, const LevelRule& rule) const {
  if (!Uses(Form::kWire) || !AreAlike(x, {}) || rule.dither) return AtenOps::EncodeLevels(x, rule);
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
  if (!Uses(Form::kWire) || !IsElement(dtype))
    return AtenOps::DecodeLevels(encoded, bits, values, dtype);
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
