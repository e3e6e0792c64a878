#include "common/files.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <system_error>

#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include "common/text.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

absl::Status CannotWrite(const fs::path& file, int error) {
  return absl::FailedPreconditionError(
      absl::StrCat("cannot write ", file.string(), ": ", std::generic_category().message(error)));
}

bool IsWrittenThrough(const fs::path& file) {
  std::error_code ignored;
  const fs::file_status status = fs::symlink_status(file, ignored);
  return fs::exists(status) && !fs::is_regular_file(status);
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

absl::Status CheckWritable(const fs::path& file) {
  std::error_code ignored;
  if (!file.has_filename() || fs::is_directory(file, ignored)) return CannotWrite(file, EISDIR);
  if (access(file.c_str(), W_OK) != 0 && errno != ENOENT) return CannotWrite(file, errno);
  const fs::path folder = file.parent_path() / ".";
  if (!IsWrittenThrough(file) && access(folder.c_str(), W_OK) != 0) return CannotWrite(file, errno);
  return absl::OkStatus();
}

absl::Status WriteWhole(const fs::path& file, const std::string& bytes) {
  const bool through = IsWrittenThrough(file);
  const fs::path draft = through ? file : file.parent_path() / absl::StrCat(".tessera-", getpid());
  std::ofstream out(draft, std::ios::binary);
  out << bytes;
  out.close();
  if (out && (through || std::rename(draft.c_str(), file.c_str()) == 0)) return absl::OkStatus();
  const int error = errno;
  if (!through) std::remove(draft.c_str());
  return CannotWrite(file, error);
}

absl::Status FlushOutput() {
  errno = 0;
  if (std::cout.flush() && std::fflush(stdout) == 0 && std::ferror(stdout) == 0)
    return absl::OkStatus();
  return CannotWrite("standard output", errno != 0 ? errno : EIO);
}

absl::StatusOr<fs::path> MakeNewFolder(const fs::path& prefix) {
  std::string name = prefix.string() + "XXXXXX";
  if (mkdtemp(name.data()) == nullptr) return CannotWrite(name, errno);
  return name;
}

}  // namespace tessera
