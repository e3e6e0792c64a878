#pragma once

#include <ATen/ATen.h>

#include "common/choices.h"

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
  // An uninitialised tensor to receive the encoding of one with this shape and these options.
  at::Tensor Buffer(at::IntArrayRef shape, const at::TensorOptions& options) const;
  at::Tensor Decode(const at::Tensor& encoded, at::IntArrayRef shape, at::ScalarType dtype) const;

 private:
  Wire wire_;
};

}  // namespace tessera::comm
