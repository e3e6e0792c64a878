#pragma once

#include "worker/kernels/aten_ops.h"

namespace tessera::kernels {

// The operations on the kernels of gpu/, queued on the current stream of x's device. Autograd
// cannot follow them. What no kernel takes, such as an empty tensor or mixed dtypes, goes to ATen.
class FusedOps final : public AtenOps {
 public:
  at::Tensor Activate(at::Tensor x, Activation activation) const override;
  at::Tensor Linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                    Activation activation, const at::Tensor& residual) const override;
  at::Tensor Conv2d(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                    int64_t stride, at::IntArrayRef padding,
                    const at::Tensor& residual) const override;
  at::Tensor LayerNorm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                       double epsilon) const override;
  at::Tensor GroupNorm(const at::Tensor& x, const at::Tensor& shift,
                       const GroupNormParameters& parameters, bool silu) const override;
  at::Tensor GroupMoments(const at::Tensor& x, const at::Tensor& shift,
                          int64_t groups) const override;
  at::Tensor GroupNormApply(const at::Tensor& x, const at::Tensor& shift, const at::Tensor& mean,
                            const at::Tensor& variance, const GroupNormParameters& parameters,
                            bool silu) const override;
  Fp8Matrix QuantiseRows(const at::Tensor& matrix) const override;
  at::Tensor EncodeLevels(const at::Tensor& x, const LevelRule& rule) const override;
  at::Tensor DecodeLevels(const at::Tensor& encoded, int bits, int64_t values,
                          at::ScalarType dtype) const override;
};

}  // namespace tessera::kernels
