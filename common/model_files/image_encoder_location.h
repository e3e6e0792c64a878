#pragma once

#include <filesystem>

namespace tessera {

// The default of --image-encoder, as h94/IP-Adapter has it. Links are not followed, since a file
// of the Hugging Face cache is one.
inline std::filesystem::path ImageEncoderBeside(const std::filesystem::path& ip_adapter) {
  return ip_adapter.parent_path() / "image_encoder";
}

}  // namespace tessera
