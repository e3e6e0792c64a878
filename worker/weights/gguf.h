#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "worker/weights/safetensors.h"

namespace tessera::weights {

// The key of a GGUF file's metadata that names its kind of model, such as "flux" or "t5encoder".
inline constexpr char kGgufArchitecture[] = "general.architecture";

// As OpenSafetensors, for a GGUF file. Quantised tensors are of fp32, and are decoded as they load.
// `metadata` gets only the architecture.
TensorMap OpenGguf(const std::filesystem::path& path,
                   std::map<std::string, std::string>* metadata = nullptr);

}  // namespace tessera::weights
