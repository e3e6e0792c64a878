// Stands in for CUDA's header. Both types round to the nearest, ties to even.
#pragma once

#include <c10/util/Half.h>

using __half = c10::Half;  // NOLINT(bugprone-reserved-identifier)
