#pragma once

#include <string>

#include <ATen/ATen.h>

namespace tessera::tasks {

// rgb: [height, width, 3], contiguous bytes in CPU memory.
std::string EncodePng(const at::Tensor& rgb);

}  // namespace tessera::tasks
