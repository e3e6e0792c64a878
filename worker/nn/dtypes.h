#pragma once

#include <c10/core/ScalarType.h>

#include "common/base/choices.h"

namespace tessera::nn {

inline at::ScalarType ScalarTypeOf(Dtype dtype) {
  if (dtype == Dtype::kFp32) return at::kFloat;
  return dtype == Dtype::kFp16 ? at::kHalf : at::kBFloat16;
}

}  // namespace tessera::nn
