// Stands in for CUDA's header. Both types round to the nearest, ties to even. They differ past 464,
// where CUDA's saturates and this one is NaN.
#pragma once

#include <c10/util/Float8_e4m3fn.h>

using __nv_fp8_e4m3 = c10::Float8_e4m3fn;  // NOLINT(bugprone-reserved-identifier)
