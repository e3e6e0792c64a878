// Stands in for CUDA's header.
#pragma once

#include <algorithm>
#include <cstdint>

#include <c10/util/Float8_e4m3fn.h>

#include "tests/worker/kernels/simulator/cuda_runtime.h"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the names are CUDA's.
enum __nv_saturation_t { __NV_SATFINITE };
enum __nv_fp8_interpretation_t { __NV_E4M3 };

// Rounds to the nearest, ties to even.
inline uint16_t __nv_cvt_float2_to_fp8x2(float2 pair, __nv_saturation_t /*saturation*/,
                                         __nv_fp8_interpretation_t /*format*/) {
  const auto bits = [](float x) { return c10::Float8_e4m3fn(std::clamp(x, -448.0F, 448.0F)).x; };
  return bits(pair.x) | bits(pair.y) << 8;
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
