// A linear layer or a convolution, with all that may be done to its result on the way out.
#pragma once

#include <cstdint>

#include "worker/kernels/activation.h"
#include "worker/kernels/gpu/kernels.h"

namespace tessera::kernels::gpu {

// How a filter moves over x, [batch, height, width, in]. What it reads outside x is zero.
struct Window {
  int64_t side = 0;  // 0 for a linear layer.
  int64_t stride = 1;
  int64_t top = 0;  // The padding before the first row and column.
  int64_t left = 0;
  int64_t batch = 0;
  int64_t height = 0;
  int64_t width = 0;
  int64_t out_height = 0;
  int64_t out_width = 0;
  // x is first doubled by repeating pixels, which a 3x3 filter with a padding of 1 has folded in:
  // the weight is [2, 2, out, 2, 2, in], a filter for each of a pixel's four copies. The sizes
  // above are all those of x.
  bool upsamples = false;
};

// y = activation(x weight' + bias), or else y = (x weight' + bias) gate + residual. All is
// contiguous, and null where it is left out.
struct Product {
  Element element;  // Of all but the scales, and of x and the weight unless those have scales.
  int64_t rows;     // Of a convolution, batch * out_height * out_width.
  int64_t in;
  int64_t out;  // y's columns. See outputs().
  Window window;
  Activation activation = Activation::kNone;
  const void* x = nullptr;       // [rows, in]
  const void* weight = nullptr;  // [out, side, side, in]
  // With these, x and the weight are e4m3.
  const float* x_scales = nullptr;       // [rows], or [1] for a convolution.
  const float* weight_scales = nullptr;  // One for each of its rows.
  const void* bias = nullptr;
  PerSample<void> gate;  // [rows / sample_rows, out]
  int64_t sample_rows = 1;
  const void* residual = nullptr;  // Like y.
  void* y = nullptr;               // Apart from all the others.

  bool is_fp8() const { return weight_scales != nullptr; }
  // The weight's rows, and the bias's.
  int64_t outputs() const { return IsGated(activation) ? 2 * out : out; }
  int64_t RowBytes() const { return in * (is_fp8() ? 1 : 2); }  // Unless the element is fp32.
};

}  // namespace tessera::kernels::gpu
