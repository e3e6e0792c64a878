#pragma once

#include <c10/core/Device.h>

namespace tessera::kernels {

// Whether this is a GPU from before Ampere, such as a T4, which only emulates bf16.
bool IsCardWithoutBf16(c10::Device device);

}  // namespace tessera::kernels
