// The operations that have two forms.
#include "worker/kernels/ops.h"

#include <utility>

#include "worker/kernels/choice.h"

namespace tessera::kernels {

void CopyAll(std::span<const Copy> copies) {
  if (!copies.empty()) OpsFor(copies[0].to.device()).CopyAll(copies);
}

at::Tensor Activate(at::Tensor x, Activation activation) {
  const AtenOps& ops = OpsFor(x.device());
  return ops.Activate(std::move(x), activation);
}

at::Tensor Linear(const ScaledTensor& x, const ScaledTensor& weight, const at::Tensor& bias,
                  Activation activation, const at::Tensor& residual, const at::Tensor& gate,
                  const at::Tensor& out) {
  return OpsFor(x.values.device()).Linear(x, weight, bias, activation, residual, gate, out);
}

at::Tensor ApplyEpilogue(at::Tensor product, Activation activation, const at::Tensor& residual,
                         const at::Tensor& gate, const at::Tensor& out) {
  const AtenOps& ops = OpsFor(product.device());
  return ops.ApplyEpilogue(std::move(product), activation, residual, gate, out);
}

ScaledTensor QuantisedLinear(const ScaledTensor& x, const ScaledTensor& weight,
                             const at::Tensor& bias, Activation activation) {
  return OpsFor(x.values.device()).QuantisedLinear(x, weight, bias, activation);
}

at::Tensor Conv2d(const ScaledTensor& x, const ScaledTensor& weight, const at::Tensor& bias,
                  int64_t stride, at::IntArrayRef padding, const at::Tensor& residual) {
  return OpsFor(x.values.device()).Conv2d(x, weight, bias, stride, padding, residual);
}

at::Tensor UpsampleNearest(const at::Tensor& x, int64_t height, int64_t width) {
  return OpsFor(x.device()).UpsampleNearest(x, height, width);
}

at::Tensor FoldUpsampling(const at::Tensor& weight) {
  return OpsFor(weight.device()).FoldUpsampling(weight);
}

at::Tensor UpsampledConv2d(const at::Tensor& x, const at::Tensor& folded, const at::Tensor& bias) {
  return OpsFor(x.device()).UpsampledConv2d(x, folded, bias);
}

at::Tensor Attention(const at::Tensor& query, const at::Tensor& key_value, int64_t head_size,
                     bool causal, const at::Tensor& key_bias) {
  return OpsFor(query.device()).Attention(query, key_value, head_size, causal, key_bias);
}

ScaledTensor LayerNorm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                       double epsilon, Precision precision) {
  return OpsFor(x.device()).LayerNorm(x, weight, bias, epsilon, precision);
}

ScaledTensor ModulatedNorm(const at::Tensor& x, const Modulation& modulation, Precision precision) {
  return OpsFor(x.device()).ModulatedNorm(x, modulation, precision);
}

at::Tensor AddNormalised(const at::Tensor& residual, const at::Tensor& x, const at::Tensor& weight,
                         double epsilon, const at::Tensor& gate) {
  return OpsFor(x.device()).AddNormalised(residual, x, weight, epsilon, gate);
}

void NormaliseHeads(const at::Tensor& qk, const at::Tensor& query_weight,
                    const at::Tensor& key_weight, double epsilon, const at::Tensor& rope) {
  OpsFor(qk.device()).NormaliseHeads(qk, query_weight, key_weight, epsilon, rope);
}

void NormaliseQk(const at::Tensor& x, const at::Tensor& weight, double epsilon,
                 const at::Tensor& rope) {
  OpsFor(x.device()).NormaliseQk(x, weight, epsilon, rope);
}

ScaledTensor GroupNorm(const at::Tensor& x, const GroupNormParameters& parameters,
                       const GroupNormFusion& fusion, const BandMoments& bands) {
  return OpsFor(x.device()).GroupNorm(x, parameters, fusion, bands);
}

void GroupMoments(const at::Tensor& x, const at::Tensor& shift, const BandMoments& bands) {
  OpsFor(x.device()).GroupMoments(x, shift, bands);
}

JoinedNorm GroupNormOfJoined(const at::Tensor& x, const at::Tensor& skip,
                             const GroupNormParameters& parameters, const GroupNormFusion& fusion) {
  return OpsFor(x.device()).GroupNormOfJoined(x, skip, parameters, fusion);
}

ScaledTensor QuantiseRows(const at::Tensor& x) { return OpsFor(x.device()).QuantiseRows(x); }

SamplerResult SamplerStep(const SamplerOperands& operands, const StepWeights& weights) {
  return OpsFor(operands.latents.device()).SamplerStep(operands, weights);
}

at::Tensor EncodeLevels(const at::Tensor& x, const LevelRule& rule) {
  return OpsFor(x.device()).EncodeLevels(x, rule);
}

at::Tensor DecodeLevels(const at::Tensor& encoded, int bits, int64_t values, at::ScalarType dtype) {
  return OpsFor(encoded.device()).DecodeLevels(encoded, bits, values, dtype);
}

}  // namespace tessera::kernels
