#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "worker/weights/draft_file.h"
#include "worker/weights/safetensors.h"

namespace tessera::weights {

// Writes the tensors in fp32, in the order of their names, and commits the draft. Equal arguments
// give equal bytes. Throws WriteError.
void WriteSafetensors(DraftFile& draft, const TensorMap& tensors,
                      const std::map<std::string, std::string>& metadata);
void WriteSafetensors(const std::filesystem::path& path, const TensorMap& tensors,
                      const std::map<std::string, std::string>& metadata);

}  // namespace tessera::weights
