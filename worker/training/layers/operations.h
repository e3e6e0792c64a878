#pragma once

#include <cstdint>
#include <functional>
#include <utility>

#include "worker/comm/codec.h"
#include "worker/kernels/ops.h"
#include "worker/training/layers/autograd.h"

namespace tessera::training {

// The operations under a network that is being trained. Without compression they have LibTorch's
// own derivatives. With it, each keeps what its derivative needs of its input quantised, after
// ActNN (Chen et al., ICML 2021): the forward pass, the weights and the norms' statistics stay
// exact. It outlives the graphs that it makes.
class Operations {
 public:
  using Function = std::function<at::Tensor(const Tensors&)>;

  explicit Operations(Wire compression) : codec_(compression) {}

  // `generator` is of the activations' device.
  void RoundWith(at::Generator generator) { generator_ = std::move(generator); }

  // x: [batch, ..., in]. One that `is_shared` by many layers, as the text is, is kept as it is,
  // which takes less than a quantised copy for each.
  at::Tensor Product(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                     bool is_shared = false);
  at::Tensor Convolve(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                      int64_t stride, const std::vector<int64_t>& padding);
  at::Tensor GroupNorm(const at::Tensor& x, const kernels::GroupNormParameters& parameters);
  at::Tensor LayerNorm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                       double epsilon);
  // For any other function that has no weights.
  at::Tensor Apply(const Function& function, const Tensors& inputs);

  // Keeps only the inputs, and runs `function` again in the backward pass. `parameters` are the
  // trained tensors that it reads by itself.
  at::Tensor Recompute(const Function& function, const Tensors& inputs, const Tensors& parameters);

  // Counts a matrix product, and the one that each operand's gradient will take.
  void CountProduct(int64_t multiplications, const at::Tensor& left, const at::Tensor& right);
  // Since the last call.
  double TakeFlops() { return std::exchange(flops_, 0); }

 private:
  using Kept = std::function<at::Tensor()>;

  bool Compresses(const Tensors& inputs) const;
  Kept Keep(const at::Tensor& x) const;

  comm::Codec codec_;
  at::Generator generator_;
  bool is_recomputing_ = false;
  double flops_ = 0;
};

}  // namespace tessera::training
