// Activations of one value. Their fast exponentials and divisions are good to a few units of fp32.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <type_traits>

#include "worker/kernels/activation.h"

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

// IsGated for device code, which cannot call that.
template <Activation Kind>
inline constexpr bool kIsGated = IsGated(Kind);

// `second` is the value in the same place of the second half, for a gated kind.
template <Activation Kind>
__device__ float Activated(float x, [[maybe_unused]] float second) {
  if constexpr (Kind == Activation::kGeglu) {
    return x * Gelu(second);
  } else if constexpr (Kind == Activation::kSwiglu) {
    return Silu(x) * second;
  } else if constexpr (Kind == Activation::kTanhGelu) {
    return TanhGelu(x);
  } else {
    static_assert(Kind == Activation::kNone);
    return x;
  }
}

// Calls body(kind) with the activation as a std::integral_constant. See HasKernel.
template <typename Body>
void WithActivation(Activation activation, const Body& body) {
  switch (activation) {
    case Activation::kNone:
      return body(std::integral_constant<Activation, Activation::kNone>());
    case Activation::kTanhGelu:
      return body(std::integral_constant<Activation, Activation::kTanhGelu>());
    case Activation::kGeglu:
      return body(std::integral_constant<Activation, Activation::kGeglu>());
    case Activation::kSwiglu:
      return body(std::integral_constant<Activation, Activation::kSwiglu>());
    default:
      throw std::invalid_argument("no kernel has this activation");
  }
}

}  // namespace tessera::kernels::gpu
