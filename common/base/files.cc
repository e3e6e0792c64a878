#include "common/base/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <random>
#include <system_error>

#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include "common/base/text.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

absl::Status CannotWrite(const fs::path& file, int error) {
  return {
      error == EEXIST ? absl::StatusCode::kAlreadyExists : absl::StatusCode::kFailedPrecondition,
      absl::StrCat("cannot write ", file.string(), ": ", std::generic_category().message(error))};
}

bool IsDescriptor(const fs::path& file) {
  std::error_code ignored;
  return fs::equivalent(file.parent_path(), "/proc/self/fd", ignored);
}

// These two return 0, or else errno.
int WriteBytes(const fs::path& file, const char* mode, const std::string& bytes, bool sync) {
  std::FILE* out = std::fopen(file.c_str(), mode);
  if (out == nullptr) return errno;
  const bool written = std::fwrite(bytes.data(), 1, bytes.size(), out) == bytes.size() &&
                       std::fflush(out) == 0 &&
                       (!sync || fdatasync(fileno(out)) == 0 || errno == EINVAL);
  const int error = written ? 0 : errno;
  return std::fclose(out) == 0 || !written ? error : errno;
}

int Rename(const fs::path& from, const fs::path& to, bool replace) {
  if (!replace) {
    if (renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0) return 0;
    // NFS and many FUSE file systems lack that, and some lack hard links too, but all can create a
    // file exclusively. So take the name with an empty one.
    if (const int error = WriteBytes(to, "wxe", "", /*sync=*/false); error != 0) return error;
  }
  if (std::rename(from.c_str(), to.c_str()) == 0) return 0;
  const int error = errno;
  if (!replace) std::remove(to.c_str());
  return error;
}

absl::Status WriteByDraft(const fs::path& file, const std::string& bytes, bool replace) {
  if (IsStream(file)) {
    const int error = WriteBytes(file, "ae", bytes, /*sync=*/false);
    return error == 0 ? absl::OkStatus() : CannotWrite(file, error);
  }
  const fs::path target = FollowLinks(file);
  // Not the process's id, which threads share, as do containers with one volume.
  std::random_device random;
  const fs::path draft =
      target.parent_path() / absl::StrCat(".tessera-", absl::Hex(random()), absl::Hex(random()));
  int error =
      WriteBytes(draft, "wxe", bytes, /*sync=*/!replace || access(target.c_str(), F_OK) == 0);
  if (error == 0) error = Rename(draft, target, replace);
  if (error == 0) return absl::OkStatus();
  std::remove(draft.c_str());
  return CannotWrite(file, error);
}

absl::Status CannotRead(const fs::path& file, const std::string& reason) {
  return absl::InvalidArgumentError(absl::StrCat(file.string(), ": ", reason));
}

}  // namespace

absl::StatusOr<std::string> ReadBytes(const fs::path& file, size_t most_bytes) {
  std::ifstream stream(file, std::ios::binary);
  std::string bytes;
  std::array<char, 1 << 16> block;
  while (stream.good() && bytes.size() <= most_bytes) {
    stream.read(block.data(), block.size());
    bytes.append(block.data(), stream.gcount());
  }
  if (bytes.size() > most_bytes) {
    return CannotRead(file, absl::StrCat("is larger than the limit of ", most_bytes >> 20, " MiB"));
  }
  if (!stream.eof()) return CannotRead(file, std::generic_category().message(errno));
  return bytes;
}

absl::StatusOr<std::string> ReadText(const fs::path& file) {
  const absl::StatusOr<std::string> text = ReadBytes(file, size_t{4} << 20);
  if (!text.ok()) return text.status();
  if (AsUtf8(*text) != *text || text->find('\0') != std::string::npos) {
    return CannotRead(file, "is not UTF-8 text; save it as that");
  }
  return std::string(absl::StripPrefix(*text, "\uFEFF"));
}

fs::path FollowLinks(fs::path file) {
  constexpr int kMostLinks = 40;  // As in Linux.
  for (int links = 0; links < kMostLinks && !IsDescriptor(file); ++links) {
    std::error_code error;
    const fs::path next = fs::read_symlink(file, error);
    if (error) break;
    file = file.parent_path() / next;
  }
  return file;
}

bool IsStream(const fs::path& file) {
  std::error_code ignored;
  return fs::is_other(file, ignored) ||
         (IsDescriptor(FollowLinks(file)) && fs::exists(file, ignored));
}

absl::Status CheckWritable(const fs::path& file) {
  std::error_code ignored;
  if (!file.has_filename() || fs::is_directory(file, ignored)) return CannotWrite(file, EISDIR);
  if (access(file.c_str(), W_OK) != 0 && errno != ENOENT) return CannotWrite(file, errno);
  const fs::path folder = FollowLinks(file).parent_path() / ".";
  if (!IsStream(file) && access(folder.c_str(), W_OK) != 0) return CannotWrite(file, errno);
  return absl::OkStatus();
}

absl::Status WriteWhole(const fs::path& file, const std::string& bytes) {
  return WriteByDraft(file, bytes, /*replace=*/true);
}

absl::Status WriteNew(const fs::path& file, const std::string& bytes) {
  return WriteByDraft(file, bytes, /*replace=*/false);
}

absl::Status FlushOutput() {
  errno = 0;
  std::cout.flush();
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0 && std::cout) return absl::OkStatus();
  if (errno != 0) return CannotWrite("standard output", errno);
  // An earlier write failed, and a stream does not keep the cause.
  return absl::FailedPreconditionError(
      "cannot write standard output: part of it was lost; is the disk full?");
}

absl::StatusOr<fs::path> MakeNewFolder(const fs::path& prefix) {
  std::string name = prefix.string() + "XXXXXX";
  if (mkdtemp(name.data()) == nullptr) return CannotWrite(name, errno);
  return name;
}

}  // namespace tessera
