#pragma once

#include "worker/kernels/ops.h"

namespace tessera::kernels {

// The operations of ops.h that have a fused form, in plain ATen: differentiable, for any device,
// and the reference for the kernels.
class AtenOps {
 public:
  virtual ~AtenOps() = default;

  virtual at::Tensor Activate(at::Tensor x, Activation activation) const;
  virtual at::Tensor Linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                            Activation activation, const at::Tensor& residual) const;
  virtual at::Tensor Conv2d(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                            int64_t stride, at::IntArrayRef padding,
                            const at::Tensor& residual) const;
  virtual at::Tensor LayerNorm(const at::Tensor& x, const at::Tensor& weight,
                               const at::Tensor& bias, double epsilon) const;
  virtual at::Tensor GroupNorm(const at::Tensor& x, const at::Tensor& shift,
                               const GroupNormParameters& parameters, bool silu) const;
  virtual at::Tensor GroupMoments(const at::Tensor& x, const at::Tensor& shift,
                                  int64_t groups) const;
  virtual at::Tensor GroupNormApply(const at::Tensor& x, const at::Tensor& shift,
                                    const at::Tensor& mean, const at::Tensor& variance,
                                    const GroupNormParameters& parameters, bool silu) const;
  virtual Fp8Matrix QuantiseRows(const at::Tensor& matrix) const;
  virtual at::Tensor EncodeLevels(const at::Tensor& x, const LevelRule& rule) const;
  virtual at::Tensor DecodeLevels(const at::Tensor& encoded, int bits, int64_t values,
                                  at::ScalarType dtype) const;
};

}  // namespace tessera::kernels
