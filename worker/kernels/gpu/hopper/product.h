// Products and convolutions on the tensor cores of compute capability 9.0, in one launch each.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "worker/kernels/gpu/product.h"
#include "worker/kernels/way.h"

namespace tessera::kernels::gpu::hopper {

// Whether the current device runs these kernels.
bool IsPresent();

// Whether the kernel takes this product's sizes, addresses, element and activation.
inline bool Takes(const Product& product) {
  for (const void* data : {product.x, product.weight, product.gate.data, product.residual,
                           static_cast<const void*>(product.y)}) {
    if (reinterpret_cast<uintptr_t>(data) % 16 != 0) return false;
  }
  // The copy engine's limits for a filter's window.
  const Window& window = product.window;
  if (window.stride > 8 || std::max({window.side, window.top, window.left}) > 64) return false;
  const bool adds = product.gate.data != nullptr || product.residual != nullptr;
  const Activation activation = product.activation;
  return product.element != Element::kFp32 && product.RowBytes() % 16 == 0 &&
         product.out % 8 == 0 && product.gate.stride % 8 == 0 &&
         product.rows < std::numeric_limits<int32_t>::max() / 8 && HasKernel(activation) &&
         (activation == Activation::kNone || !adds);
}

// The ways to cut it into tiles, the likeliest to be fastest first. All give the same bits.
std::vector<Way> Tilings(const Product& product);

// Queues the product on the stream. `tiling` is among Tilings(product).
void Multiply(const Product& product, const std::string& tiling, Stream stream);

}  // namespace tessera::kernels::gpu::hopper
