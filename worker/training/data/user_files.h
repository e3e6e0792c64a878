// The files of --data. Each function throws ModelError, which names the file and the cause.
#pragma once

#include <filesystem>
#include <string>

#include "common/base/limits.h"
#include "common/base/plain_text.h"
#include "common/media/image.h"
#include "worker/weights/input_file.h"
#include "worker/weights/model_error.h"

namespace tessera::training {

// What `decode` makes of the file's bytes, of which there may be none.
template <typename Decode>
auto DecodeFile(const std::filesystem::path& file, const Decode& decode) {
  std::error_code unknown;
  auto decoded = std::filesystem::file_size(file, unknown) == 0 ? decode("")
                                                                : decode(weights::ReadWhole(file));
  if (!decoded.ok()) throw weights::ModelError(file, std::string(decoded.status().message()));
  return *std::move(decoded);
}

inline std::string ReadTextFile(const std::filesystem::path& file) {
  return DecodeFile(file, DecodePlainText);
}

inline media::Raster ReadImageFile(const std::filesystem::path& file) {
  return DecodeFile(file, [](std::string_view bytes) {
    return media::DecodeRgb(std::string(bytes), kMaxUploadPixels);
  });
}

}  // namespace tessera::training
