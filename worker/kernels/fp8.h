// Matrix products in fp8 (e4m3). Each row has its own scale, found as it is quantised, so there is
// no calibration, and a token's result does not depend on the others in its batch.
#pragma once

#include <ATen/ATen.h>

#include "worker/kernels/ops.h"

namespace tessera::kernels {

// Linear, with x quantised on the way in. On a GPU x is fp16, and the weight's sides are multiples
// of 16. A CPU rounds the same way and then multiplies in fp32, which saves no time. There must be
// a bias: without one, LibTorch 2.11 writes bf16 into the fp16 result on Ada and Blackwell.
at::Tensor Fp8Linear(const at::Tensor& x, const Fp8Matrix& weight, const at::Tensor& bias,
                     Activation activation, const at::Tensor& residual);

}  // namespace tessera::kernels
