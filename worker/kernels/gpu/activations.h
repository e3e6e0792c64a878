// Activations of one value. Their fast exponentials and divisions are good to a few units of fp32.
#pragma once

#include <cuda_runtime.h>

namespace tessera::kernels::gpu {

// x sigmoid(t). The fast forms lose accuracy only far below zero, where the result vanishes.
__device__ inline float Gated(float x, float t) { return __fdividef(x, 1 + __expf(-t)); }

__device__ inline float Silu(float x) { return Gated(x, x); }

__device__ inline float TanhGelu(float x) {
  return Gated(x, x * (1.5957691216F + 0.0713548163F * x * x));
}

// With formula 7.1.26 of Abramowitz and Stegun, which is within 2e-7 of erf in half of erff's
// instructions.
__device__ inline float Gelu(float x) {
  const float t = __fdividef(1, 1 + 0.2316419F * fabsf(x));
  const float series =
      t * (0.127414796F +
           t * (-0.142248368F + t * (0.7107068705F + t * (-0.7265760135F + t * 0.5307027145F))));
  return fmaxf(x, 0) - fabsf(x) * series * __expf(-0.5F * x * x);
}

}  // namespace tessera::kernels::gpu
