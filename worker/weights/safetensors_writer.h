#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "worker/weights/safetensors.h"

namespace tessera::weights {

// Writes the tensors in fp32, and replaces the file in one move once they are on the disk: a
// reader, a kill or a power cut sees the old file or the new one. Equal arguments give equal bytes.
// Throws ModelError.
void WriteSafetensors(const std::filesystem::path& path, const TensorMap& tensors,
                      const std::map<std::string, std::string>& metadata);

// The hidden place beside `path` where it is made. It is the same each time, so that kills do not
// heap up drafts.
std::filesystem::path DraftOf(const std::filesystem::path& path);

}  // namespace tessera::weights
