#pragma once

#include <filesystem>
#include <map>
#include <string>

#include <ATen/ATen.h>

namespace tessera::weights {

using TensorMap = std::map<std::string, at::Tensor>;

// Returns the tensors of a safetensors file as stored tensors, which stored_tensor.h describes and
// loads. Only the header is read. Throws ModelError if the file is not whole.
// `metadata`, if given, gets the header's texts.
TensorMap OpenSafetensors(const std::filesystem::path& path,
                          std::map<std::string, std::string>* metadata = nullptr);

}  // namespace tessera::weights
