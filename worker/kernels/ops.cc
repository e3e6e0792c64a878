// The operations that have two forms.
#include "worker/kernels/ops.h"

#include <utility>

#include "worker/kernels/choice.h"

namespace tessera::kernels {

at::Tensor Activate(at::Tensor x, Activation activation) {
  const AtenOps& ops = OpsFor(x.device());
  return ops.Activate(std::move(x), activation);
}

at::Tensor Linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                  Activation activation, const at::Tensor& residual) {
  return OpsFor(x.device()).Linear(x, weight, bias, activation, residual);
}

at::Tensor Conv2d(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                  int64_t stride, at::IntArrayRef padding, const at::Tensor& residual) {
  return OpsFor(x.device()).Conv2d(x, weight, bias, stride, padding, residual);
}

at::Tensor LayerNorm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                     double epsilon) {
  return OpsFor(x.device()).LayerNorm(x, weight, bias, epsilon);
}

at::Tensor GroupNorm(const at::Tensor& x, const at::Tensor& shift,
                     const GroupNormParameters& parameters, bool silu) {
  return OpsFor(x.device()).GroupNorm(x, shift, parameters, silu);
}

at::Tensor GroupMoments(const at::Tensor& x, const at::Tensor& shift, int64_t groups) {
  return OpsFor(x.device()).GroupMoments(x, shift, groups);
}

at::Tensor GroupNormApply(const at::Tensor& x, const at::Tensor& shift, const at::Tensor& mean,
                          const at::Tensor& variance, const GroupNormParameters& parameters,
                          bool silu) {
  return OpsFor(x.device()).GroupNormApply(x, shift, mean, variance, parameters, silu);
}

Fp8Matrix QuantiseRows(const at::Tensor& matrix) {
  return OpsFor(matrix.device()).QuantiseRows(matrix);
}

at::Tensor EncodeLevels(const at::Tensor& x, const LevelRule& rule) {
  return OpsFor(x.device()).EncodeLevels(x, rule);
}

at::Tensor DecodeLevels(const at::Tensor& encoded, int bits, int64_t values, at::ScalarType dtype) {
  return OpsFor(encoded.device()).DecodeLevels(encoded, bits, values, dtype);
}

}  // namespace tessera::kernels
