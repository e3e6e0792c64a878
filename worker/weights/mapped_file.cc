#include "worker/weights/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include <absl/cleanup/cleanup.h>

#include "worker/weights/model_error.h"

namespace tessera::weights {

namespace fs = std::filesystem;

MappedFile::MappedFile(const fs::path& path) {
  const auto system_error = [&] {
    return ModelError(path, std::generic_category().message(errno));
  };
  if (!IsListed(path)) throw ModelError(path, "the file is missing");
  if (!fs::exists(path)) {
    throw ModelError(path, "is a link to " + fs::read_symlink(path).string() +
                               ", which is missing: download the model again");
  }
  if (!fs::is_regular_file(path)) throw ModelError(path, "is not a regular file");
  size_ = fs::file_size(path);
  if (size_ == 0) throw ModelError(path, "the file is empty: download it again");

  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) throw system_error();
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  void* address = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (address == MAP_FAILED) throw system_error();
  data_.reset(static_cast<const char*>(address),
              [address, size = size_](const char*) { munmap(address, size); });

  if (bytes().starts_with("version https://git-lfs")) {
    throw ModelError(path, "is a Git LFS pointer, not the file itself: run `git lfs pull`");
  }
}

bool IsListed(const fs::path& path) { return fs::exists(fs::symlink_status(path)); }

}  // namespace tessera::weights
