#pragma once

#include "worker/kernels/form.h"
#include "worker/kernels/ops.h"

namespace tessera::kernels {

// The operations of ops.h that have a fused form, in plain ATen: for any device, and the reference
// for the kernels. Those that training uses are differentiable.
class AtenOps {
 public:
  // The libraries index with 32 bits, so they get a tensor of more than `most_elements` in strips.
  explicit AtenOps(int64_t most_elements = (int64_t{1} << 31) - 1)
      : most_elements_(most_elements) {}
  virtual ~AtenOps() = default;

  virtual bool Uses(Form /*form*/) const { return false; }

  virtual void CopyAll(std::span<const Copy> copies) const;
  virtual at::Tensor Activate(at::Tensor x, Activation activation) const;
  virtual at::Tensor Linear(const ScaledTensor& x, const ScaledTensor& weight,
                            const at::Tensor& bias, Activation activation,
                            const at::Tensor& residual, const at::Tensor& gate,
                            const at::Tensor& out) const;
  virtual at::Tensor ApplyEpilogue(at::Tensor product, Activation activation,
                                   const at::Tensor& residual, const at::Tensor& gate,
                                   const at::Tensor& out) const;
  virtual ScaledTensor QuantisedLinear(const ScaledTensor& x, const ScaledTensor& weight,
                                       const at::Tensor& bias, Activation activation) const;
  virtual at::Tensor Conv2d(const ScaledTensor& x, const ScaledTensor& weight,
                            const at::Tensor& bias, int64_t stride, at::IntArrayRef padding,
                            const at::Tensor& residual) const;
  at::Tensor UpsampleNearest(const at::Tensor& x, int64_t height, int64_t width) const;
  // A transposed convolution's filter: [in, out, 4, 4], in channels-last memory.
  virtual at::Tensor FoldUpsampling(const at::Tensor& weight) const;
  virtual at::Tensor UpsampledConv2d(const at::Tensor& x, const at::Tensor& folded,
                                     const at::Tensor& bias) const;
  virtual at::Tensor Attention(const at::Tensor& query, const at::Tensor& key_value,
                               int64_t head_size, bool causal, const at::Tensor& key_bias) const;

  virtual ScaledTensor LayerNorm(const at::Tensor& x, const at::Tensor& weight,
                                 const at::Tensor& bias, double epsilon, Precision precision) const;
  virtual ScaledTensor ModulatedNorm(const at::Tensor& x, const Modulation& modulation,
                                     Precision precision) const;
  virtual at::Tensor AddNormalised(const at::Tensor& residual, const at::Tensor& x,
                                   const at::Tensor& weight, double epsilon,
                                   const at::Tensor& gate) const;
  virtual void NormaliseHeads(const at::Tensor& qk, const at::Tensor& query_weight,
                              const at::Tensor& key_weight, double epsilon,
                              const at::Tensor& rope) const;
  virtual void NormaliseQk(const at::Tensor& x, const at::Tensor& weight, double epsilon,
                           const at::Tensor& rope) const;
  virtual ScaledTensor GroupNorm(const at::Tensor& x, const GroupNormParameters& parameters,
                                 const GroupNormFusion& fusion, const BandMoments& bands) const;
  virtual void GroupMoments(const at::Tensor& x, const at::Tensor& shift,
                            const BandMoments& bands) const;
  virtual JoinedNorm GroupNormOfJoined(const at::Tensor& x, const at::Tensor& skip,
                                       const GroupNormParameters& parameters,
                                       const GroupNormFusion& fusion) const;

  virtual SamplerResult SamplerStep(const SamplerOperands& operands,
                                    const StepWeights& weights) const;

  virtual ScaledTensor QuantiseRows(const at::Tensor& x) const;
  virtual at::Tensor EncodeLevels(const at::Tensor& x, const LevelRule& rule) const;
  virtual at::Tensor DecodeLevels(const at::Tensor& encoded, int bits, int64_t values,
                                  at::ScalarType dtype) const;

 protected:
  int64_t most_elements() const { return most_elements_; }

 private:
  int64_t most_elements_;
};

// While it lasts, LibTorch's attention avoids cuDNN, which builds a plan for every new shape.
class WithoutCudnnAttention {
 public:
  WithoutCudnnAttention() { at::globalContext().setSDPUseCuDNN(false); }
  ~WithoutCudnnAttention() { at::globalContext().setSDPUseCuDNN(was_used_); }
  WithoutCudnnAttention(const WithoutCudnnAttention&) = delete;
  WithoutCudnnAttention& operator=(const WithoutCudnnAttention&) = delete;

 private:
  bool was_used_ = at::globalContext().userEnabledCuDNNSDP();
};

// Both are views: ATen calls our memory layout "channels last".
inline at::Tensor ChannelsFirst(const at::Tensor& x) { return x.permute({0, 3, 1, 2}); }
inline at::Tensor ChannelsLast(const at::Tensor& x) { return x.permute({0, 2, 3, 1}); }

// [batch, channels] as [batch, 1, ..., channels], with as many dimensions as x.
inline at::Tensor PerSample(const at::Tensor& values, const at::Tensor& x) {
  at::Tensor spread = values;
  while (spread.dim() < x.dim()) spread = spread.unsqueeze(1);
  return spread;
}

}  // namespace tessera::kernels
