// What linear layers and convolutions share on their way to the tuner.
#pragma once

#include <string>

#include "worker/kernels/gpu/product.h"
#include "worker/kernels/ops.h"

namespace tessera::kernels {

// The product's name in the tuner's file. Which ways it has depends on the addresses too.
std::string Describe(const gpu::Product& product, bool has_tiles, bool has_library);

// The tensor whose dtype the result has, or an undefined one if no kernel takes these operands.
at::Tensor ResultLike(const ScaledTensor& x, const ScaledTensor& weight, const at::Tensor& bias,
                      const at::Tensor& residual, const at::Tensor& gate);

}  // namespace tessera::kernels
