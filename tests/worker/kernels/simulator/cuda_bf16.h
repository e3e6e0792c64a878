// Stands in for CUDA's header. Both types round to the nearest, ties to even.
#pragma once

#include <c10/util/BFloat16.h>

using __nv_bfloat16 = c10::BFloat16;  // NOLINT(bugprone-reserved-identifier)
