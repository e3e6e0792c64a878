#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "worker/weights/input_file.h"

namespace tessera::engine {

struct LoadedFile {
  std::string path;
  uint64_t digest = 0;
};

// Throws ModelError if any has changed since it was read, for the model may then be a mix of two.
inline std::vector<LoadedFile> LoadedFilesOf(const weights::FileLog& log) {
  std::vector<LoadedFile> files;
  files.reserve(log.files().size());
  for (const auto& file : log.files()) files.push_back({file->path(), file->Digest()});
  for (const auto& file : log.files()) file->Confirm();
  return files;
}

}  // namespace tessera::engine
