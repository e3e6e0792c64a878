// What one LoRA does to one layer, in the compact form of its file. Nothing here is kept at the
// size of the layer's weight, which for all of SDXL would be 5 GB.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <ATen/ATen.h>

#include "worker/weights/checkpoint.h"

namespace tessera::weights {

// Stands for up * down, or without `up` for `down` itself.
struct LoraFactors {
  at::Tensor down;  // [rank, in], or [rank, in, rows, columns] for a convolution.
  at::Tensor up;    // [out, rank].
};

// A DoRA brings each row, or each column, of the adapted weight to a length of its own.
struct Dora {
  // What a request's scale does.
  enum class Rule : uint8_t {
    kBlendsResult,  // Web UIs': it moves the weight that share of the way to its value at 1.
    kScalesDelta,   // PEFT's: it multiplies the delta, before the lengths are set.
  };

  Rule rule = Rule::kBlendsResult;
  int64_t axis = 0;      // 0 for a length for each output, 1 for each input.
  at::Tensor magnitude;  // fp32, with the weight's dimensions: 1 but for the axis.
  // Likewise: the sums of W W, W delta and delta delta over the whole layer as it was trained. They
  // give the norm at any scale, to a rank that has only a slice of it.
  at::Tensor weight_squares, products, delta_squares;
};

// Its delta is gain * Product().
struct LoraUpdate {
  // An update takes the weight W to keep * W + add * Product(). Both are fp32 and broadcast to it.
  struct Coefficients {
    at::Tensor keep;  // Undefined for 1.
    at::Tensor add;
  };

  LoraFactors factors;
  double gain = 1;
  LoraFactors hadamard;          // LoHa's second pair, which multiplies the first elementwise.
  at::Tensor kronecker;          // LoKr's first matrix; `factors` are its second.
  std::vector<Selection> crops;  // Of the Kronecker product, one after the other.
  std::optional<Dora> dora;

  bool is_low_rank() const { return !hadamard.down.defined() && !kronecker.defined() && !dora; }

  // Of some of the layer's outputs or inputs. It shares what it does not cut.
  LoraUpdate Part(const Selection& selection) const;
  // With its factors made by `options`, and all else on their device.
  LoraUpdate To(const at::TensorOptions& options) const;
  // Of the weight's shape.
  at::Tensor Product() const;
  Coefficients At(double scale) const;
};
// By layer, as in "mid_block.resnets.0.conv1".
using LoraLayers = std::map<std::string, LoraUpdate>;

}  // namespace tessera::weights
