#pragma once

#include <utility>

#include "worker/kernels/aten_ops.h"
#include "worker/kernels/gpu/product.h"
#include "worker/kernels/tuner.h"

namespace tessera::kernels {

// The operations on the kernels of gpu/, queued on the current stream of x's device. Autograd
// cannot follow them. What is not among `forms`, and what no kernel takes, such as an empty tensor
// or mixed dtypes, goes to ATen.
class FusedOps final : public AtenOps {
 public:
  FusedOps(Forms forms, WayChooser& chooser) : forms_(std::move(forms)), chooser_(chooser) {}

  bool Uses(Form form) const override;

  void CopyAll(std::span<const Copy> copies) const override;
  at::Tensor Activate(at::Tensor x, Activation activation) const override;
  at::Tensor Linear(const ScaledTensor& x, const ScaledTensor& weight, const at::Tensor& bias,
                    Activation activation, const at::Tensor& residual, const at::Tensor& gate,
                    const at::Tensor& out) const override;
  at::Tensor ApplyEpilogue(at::Tensor product, Activation activation, const at::Tensor& residual,
                           const at::Tensor& gate, const at::Tensor& out) const override;
  ScaledTensor QuantisedLinear(const ScaledTensor& x, const ScaledTensor& weight,
                               const at::Tensor& bias, Activation activation) const override;
  at::Tensor Conv2d(const ScaledTensor& x, const ScaledTensor& weight, const at::Tensor& bias,
                    int64_t stride, at::IntArrayRef padding,
                    const at::Tensor& residual) const override;
  at::Tensor FoldUpsampling(const at::Tensor& weight) const override;
  at::Tensor UpsampledConv2d(const at::Tensor& x, const at::Tensor& folded,
                             const at::Tensor& bias) const override;
  at::Tensor Attention(const at::Tensor& query, const at::Tensor& key_value, int64_t head_size,
                       bool causal, const at::Tensor& key_bias) const override;

  ScaledTensor LayerNorm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                         double epsilon, Precision precision) const override;
  ScaledTensor ModulatedNorm(const at::Tensor& x, const Modulation& modulation,
                             Precision precision) const override;
  at::Tensor AddNormalised(const at::Tensor& residual, const at::Tensor& x,
                           const at::Tensor& weight, double epsilon,
                           const at::Tensor& gate) const override;
  void NormaliseHeads(const at::Tensor& qk, const at::Tensor& query_weight,
                      const at::Tensor& key_weight, double epsilon,
                      const at::Tensor& rope) const override;
  void NormaliseQk(const at::Tensor& x, const at::Tensor& weight, double epsilon,
                   const at::Tensor& rope) const override;
  ScaledTensor GroupNorm(const at::Tensor& x, const GroupNormParameters& parameters,
                         const GroupNormFusion& fusion, const BandMoments& bands) const override;
  void GroupMoments(const at::Tensor& x, const at::Tensor& shift,
                    const BandMoments& bands) const override;
  JoinedNorm GroupNormOfJoined(const at::Tensor& x, const at::Tensor& skip,
                               const GroupNormParameters& parameters,
                               const GroupNormFusion& fusion) const override;

  SamplerResult SamplerStep(const SamplerOperands& operands,
                            const StepWeights& weights) const override;

  ScaledTensor QuantiseRows(const at::Tensor& x) const override;
  at::Tensor EncodeLevels(const at::Tensor& x, const LevelRule& rule) const override;
  at::Tensor DecodeLevels(const at::Tensor& encoded, int bits, int64_t values,
                          at::ScalarType dtype) const override;

 private:
  using Plain = c10::function_ref<at::Tensor()>;

  // The operands of Linear, or with kFp8 those of QuantisedLinear.
  struct LinearLayer {
    ScaledTensor x;
    ScaledTensor weight;
    at::Tensor bias;
    Activation activation = Activation::kNone;
    at::Tensor residual;
    at::Tensor gate;
    at::Tensor out;
    Precision precision = Precision::kSame;
  };

  // As one product, in the way that the chooser picks.
  ScaledTensor Multiply(const LinearLayer& layer) const;
  // Likewise. The product has no y yet.
  at::Tensor Convolve(gpu::Product product, at::IntArrayRef shape, const at::TensorOptions& options,
                      Plain plain) const;
  // QuantiseRows of Activate. May overwrite x.
  ScaledTensor ActivateAndQuantise(const at::Tensor& x, Activation activation) const;
  // y += bias + residual.
  at::Tensor AddBias(at::Tensor y, const at::Tensor& bias, const at::Tensor& residual) const;

  Forms forms_;
  WayChooser& chooser_;
};

}  // namespace tessera::kernels
