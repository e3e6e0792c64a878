#include "worker/weights/mapped_file.h"

#include "worker/weights/input_file.h"

namespace tessera::weights {

MappedFile::MappedFile(const std::filesystem::path& path) {
  const std::shared_ptr<InputFile> file = InputFile::Open(path);
  bytes_ = file->Read({0, file->size()});
}

bool IsListed(const std::filesystem::path& path) {
  return std::filesystem::exists(std::filesystem::symlink_status(path));
}

}  // namespace tessera::weights
