#pragma once

#include <ATen/ATen.h>

namespace tessera::kernels {

// Conv2d of x doubled by UpsampleNearest, with a 3x3 filter and a padding of 1, in 4/9 of the
// arithmetic: the taps that fall on copies of one pixel are added up first.
at::Tensor UpsampledConv2d(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias);

}  // namespace tessera::kernels
