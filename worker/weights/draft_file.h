#pragma once

#include <cstdint>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <string_view>

namespace tessera::weights {

// The message names the file, then the cause.
class WriteError : public std::runtime_error {
 public:
  WriteError(const std::filesystem::path& file, const std::string& cause)
      : std::runtime_error(file.string() + ": cannot be written: " + cause), cause_(cause) {}

  const char* cause() const { return cause_.what(); }

 private:
  std::runtime_error cause_;  // Unlike a string, it is copied without throwing.
};

// The next contents of a file, which replace it in one move once they are on the disk: a reader, a
// failure, a kill or a power cut sees the old file or the new one. A file has one draft at a time,
// among all processes. Throws WriteError.
class DraftFile {
 public:
  explicit DraftFile(std::filesystem::path path);
  DraftFile(const DraftFile&) = delete;
  // Removes a draft that was not committed.
  ~DraftFile();

  // Takes the room for so many bytes now, on a file system that can promise it.
  void Reserve(int64_t bytes);
  void Append(std::string_view bytes);
  // The last call.
  void Commit();

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
  int64_t size_ = 0;
  bool is_committed_ = false;
};

// The hidden place beside `path` where it is made. It is the same each time, so that kills do not
// heap up drafts.
std::filesystem::path DraftOf(const std::filesystem::path& path);

// Puts the names in a folder on the disk. Throws WriteError.
void SyncFolder(const std::filesystem::path& folder);

}  // namespace tessera::weights
