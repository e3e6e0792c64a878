#pragma once

#include <optional>

#include <ATen/ATen.h>

#include "common/base/choices.h"

namespace tessera::comm {

// Turns activations into what travels, and back. A quantising codec cuts each row of the batch by
// itself into groups with a minimum and a scale, rounds to the nearest level and packs the bits,
// after ActNN (Chen et al., ICML 2021). Wire::kNone passes tensors through.
class Codec {
 public:
  explicit Codec(Wire wire) : wire_(wire) {}

  bool is_lossy() const { return wire_ != Wire::kNone; }

  // x: [batch, ...].
  at::Tensor Encode(const at::Tensor& x) const;
  // For a change whose error the next change will carry. At two bits outliers are clipped, to
  // arrive over several steps: stretched to reach them, four levels would add more noise than they
  // carry, and the feedback would amplify it from layer to layer.
  at::Tensor EncodeChange(const at::Tensor& change) const;
  // Rounds up or down at random, so that the decoded value is right on average. `generator` is of
  // x's device.
  at::Tensor EncodeUnbiased(const at::Tensor& x, const at::Generator& generator) const;
  // An uninitialised tensor to receive the encoding of one with this shape and these options.
  at::Tensor Buffer(at::IntArrayRef shape, const at::TensorOptions& options) const;
  at::Tensor Decode(const at::Tensor& encoded, at::IntArrayRef shape, at::ScalarType dtype) const;

 private:
  // Each group's range is at most `deviations` standard deviations to either side of its mean.
  at::Tensor Quantise(const at::Tensor& x, std::optional<double> deviations,
                      const std::optional<at::Generator>& dither = std::nullopt) const;

  Wire wire_;
};

}  // namespace tessera::comm
