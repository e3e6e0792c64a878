// What the fused operations need of the current GPU besides the kernels.
#pragma once

#include <cstdint>

#include "worker/kernels/gpu/kernels.h"

namespace tessera::kernels::gpu {

Stream CurrentStream();

// y = x weight' + bias + residual, all contiguous.
struct ProductArguments {
  Element element;
  int64_t rows;
  int64_t in;
  int64_t out;
  const void* x;         // [rows, in]
  const void* weight;    // [out, in]
  const void* bias;      // [out], or null.
  const void* residual;  // [rows, out], or null.
  void* y;               // [rows, out], apart from all the others.
};

// Queues one cuBLASLt product on the current stream, or returns false where it has none for these
// sizes and addresses. The first of a shape outside a graph's capture waits for the stream, to
// time the algorithms.
[[nodiscard]] bool Multiply(const ProductArguments& arguments);

}  // namespace tessera::kernels::gpu
