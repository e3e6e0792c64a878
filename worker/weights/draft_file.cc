#include "worker/weights/draft_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>

#include <absl/cleanup/cleanup.h>

namespace tessera::weights {
namespace {

[[noreturn]] void ThrowWriteError(const std::filesystem::path& path) {
  throw WriteError(path, std::generic_category().message(errno));
}

bool HasName(int descriptor, const std::filesystem::path& name) {
  struct stat opened = {};
  struct stat named = {};
  return fstat(descriptor, &opened) == 0 && lstat(name.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

}  // namespace

DraftFile::DraftFile(std::filesystem::path path) : path_(std::move(path)) {
  const std::filesystem::path draft = DraftOf(path_);
  descriptor_ = open(draft.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (descriptor_ < 0) ThrowWriteError(path_);
  absl::Cleanup closer = [this] { close(descriptor_); };
  // By the time of the lock, its last holder may have committed the file that was opened.
  if ((flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) ||
      !HasName(descriptor_, draft)) {
    throw WriteError(path_, "another run is using it");
  }
  if (ftruncate(descriptor_, 0) != 0) ThrowWriteError(path_);
  std::move(closer).Cancel();
}

DraftFile::~DraftFile() {
  if (!is_committed_) unlink(DraftOf(path_).c_str());
  close(descriptor_);
}

void DraftFile::Reserve(int64_t bytes) {
  if (TEMP_FAILURE_RETRY(fallocate(descriptor_, 0, 0, bytes)) != 0 && errno != EOPNOTSUPP) {
    ThrowWriteError(path_);
  }
}

void DraftFile::Append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(descriptor_, bytes.data(), bytes.size()));
    if (written < 0) ThrowWriteError(path_);
    bytes.remove_prefix(written);
    size_ += written;
  }
}

void DraftFile::Commit() {
  if (ftruncate(descriptor_, size_) != 0 || fsync(descriptor_) != 0 ||
      std::rename(DraftOf(path_).c_str(), path_.c_str()) != 0) {
    ThrowWriteError(path_);
  }
  is_committed_ = true;
  SyncFolder(path_.parent_path());
}

std::filesystem::path DraftOf(const std::filesystem::path& path) {
  return path.parent_path() / ("." + path.filename().string() + ".partial");
}

void SyncFolder(const std::filesystem::path& folder) {
  const int descriptor = open((folder / ".").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;  // One may write in a folder that one cannot read.
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  if (fsync(descriptor) != 0 && errno != EINVAL) ThrowWriteError(folder / ".");
}

}  // namespace tessera::weights
