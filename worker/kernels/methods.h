// How a layer holds its weights and multiplies by them. A method is chosen once, at load, and packs
// the weights for the operations that are in use then.
#pragma once

#include <array>
#include <cstdint>
#include <functional>

#include "worker/kernels/ops.h"

namespace tessera::kernels {

// Returns what a method is to hold in place of one of its packed tensors.
using Keeper = std::function<at::Tensor(const at::Tensor&)>;

class LinearMethod {
 public:
  // weight: [out, in]; bias: [out], or undefined. In kSame it shares them.
  LinearMethod(const at::Tensor& weight, const at::Tensor& bias, Precision precision);

  // As kernels::Linear, but x is quantised here if it has to be.
  at::Tensor Apply(const ScaledTensor& x, Activation activation = Activation::kNone,
                   const at::Tensor& residual = {}, const at::Tensor& gate = {},
                   const at::Tensor& out = {}) const;
  // Likewise, as QuantisedLinear.
  ScaledTensor ApplyQuantised(const ScaledTensor& x, Activation activation) const;

  void KeepWith(const Keeper& keep);

  const ScaledTensor& weight() const { return weight_; }
  const at::Tensor& bias() const { return bias_; }

 private:
  ScaledTensor InputOf(const ScaledTensor& x) const;

  ScaledTensor weight_;
  at::Tensor bias_;
};

class ConvMethod {
 public:
  struct Options {
    int64_t stride = 1;
    std::array<int64_t, 4> padding = {};  // Top, bottom, left and right.
    Precision precision = Precision::kSame;
    bool folds_upsampling = false;  // Packs the filter for ApplyUpsampled too.
  };

  // Whether a convolution is faster in fp8 on this device. Its input must then come in fp8.
  static bool GainsFromFp8(const at::Tensor& weight);

  // weight: [out, in, rows, columns], in channels-last memory.
  ConvMethod(const at::Tensor& weight, const at::Tensor& bias, const Options& options);

  at::Tensor Apply(const ScaledTensor& x, const at::Tensor& residual = {}) const;
  // Of x after UpsampleNearest.
  at::Tensor ApplyUpsampled(const at::Tensor& x, int64_t height, int64_t width) const;

  void KeepWith(const Keeper& keep);
  void set_padding(const std::array<int64_t, 4>& padding) { options_.padding = padding; }

  const ScaledTensor& weight() const { return weight_; }
  const at::Tensor& bias() const { return bias_; }

 private:
  bool CanFold() const;

  ScaledTensor weight_;
  at::Tensor folded_;
  at::Tensor bias_;
  Options options_;
};

}  // namespace tessera::kernels
