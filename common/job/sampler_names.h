// The names that web UIs give to samplers.
#pragma once

#include <string>

#include "tessera/v1/tessera.pb.h"

namespace tessera {

// The name in ModelInfo.schedulers that `given` stands for, or else `given`.
std::string SamplerNamed(const std::string& given, const v1::ModelInfo& model);

}  // namespace tessera
