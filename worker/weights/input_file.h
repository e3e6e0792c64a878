// Reading files that their owner may replace, overwrite or truncate at any moment. Nothing here is
// mapped into memory, where a truncation would be a SIGBUS.
#pragma once

#include <compare>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace tessera::weights {

// A file's inode, size and times, with the change time, which `cp -p` and rsync cannot set.
struct FileStamp {
  // That of a missing file is empty.
  static FileStamp Of(const std::filesystem::path& path);

  std::string text;
  // Whether any later write will change it. One in the same tick of the file system's clock as the
  // last would not.
  bool is_settled = true;
};

// Whether a process has the file open for writing, the only sign of one that is half written but
// has its full size. Linux tells this of a local file, to its owner; otherwise the answer is no.
bool HasWriter(const std::filesystem::path& path);

struct ByteRange {
  uint64_t first = 0;
  uint64_t size = 0;

  auto operator<=>(const ByteRange&) const = default;
};

// An open file, all of whose reads are of one version. It keeps a digest of each range as it reads
// it, and compares them all again whenever the file's stamp has moved, so a `touch` is harmless.
// Every fault is a ModelError. Thread-safe.
class InputFile {
 public:
  // Refuses a file that is missing, unreadable, empty, a dangling link or a Git LFS pointer.
  // `threads` share a long read.
  static std::shared_ptr<InputFile> Open(const std::filesystem::path& path, int threads = 1);
  InputFile(const InputFile&) = delete;
  ~InputFile();

  const std::filesystem::path& path() const { return path_; }
  uint64_t size() const { return size_; }

  void Read(ByteRange range, char* out);
  std::string Read(ByteRange range);
  // Reads little more than `part`, which counts from the range's start. The digest is then the same
  // as if all of the range had been read.
  void ReadPart(ByteRange range, ByteRange part, char* out);
  // Has a range count in the digest even if this process never reads it, as another may.
  void Expect(ByteRange range);
  // Of all that was read or expected. It tells versions apart, and is no defence against forgery.
  uint64_t Digest();
  // Throws unless the path still leads to the bytes that were read.
  void Confirm();

 private:
  InputFile(std::filesystem::path path, int threads);

  void Reopen();
  // Notes the digests of these blocks of a range, or throws if they are not those noted before.
  // What they have of `part` goes to `out`.
  void Scan(ByteRange range, const std::vector<uint64_t>& blocks, ByteRange part = {},
            char* out = nullptr);
  // The blocks of a range that have been read, or those that have not.
  std::vector<uint64_t> BlocksOf(ByteRange range, bool are_read) const;
  // Reads again all that was read, if the stamp has moved or `always`.
  void Recheck(bool always);

  const std::filesystem::path path_;
  const int threads_;
  uint64_t size_ = 0;
  std::mutex mutex_;
  int descriptor_ = -1;
  FileStamp stamp_;
  // Of each block of each range. Empty until one is read.
  std::map<ByteRange, std::vector<std::optional<uint64_t>>> digests_;
};

// All of a small file, such as a configuration or a vocabulary, by way of an InputFile.
std::string ReadWhole(const std::filesystem::path& path);

// Whether a folder has this entry, be it only a dangling link, which opening it then names.
bool IsListed(const std::filesystem::path& path);

// Collects the files that this thread opens while it lasts, in order.
class FileLog {
 public:
  FileLog();
  FileLog(const FileLog&) = delete;
  ~FileLog();

  const std::vector<std::shared_ptr<InputFile>>& files() const { return files_; }

 private:
  friend InputFile;

  FileLog* outer_;
  std::vector<std::shared_ptr<InputFile>> files_;
};

// One digest of several, in order.
uint64_t JoinDigests(const std::vector<uint64_t>& digests);

}  // namespace tessera::weights
