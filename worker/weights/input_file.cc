#include "worker/weights/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <future>
#include <numeric>
#include <string_view>
#include <system_error>
#include <utility>

#include <absl/strings/str_cat.h>
#include <linux/magic.h>

#include "worker/weights/model_error.h"

namespace tessera::weights {
namespace {

namespace fs = std::filesystem;

// A block is hashed while it is still in the core's cache. Digests depend on this size.
constexpr uint64_t kBlockBytes = 256 << 10;
constexpr uint64_t kLeastBlocksPerThread = 4;
constexpr int kMostReaders = 16;
constexpr int kCoarsestTickSeconds = 2;  // FAT's.

thread_local FileLog* current_log = nullptr;

uint64_t BlockCount(uint64_t bytes) { return (bytes + kBlockBytes - 1) / kBlockBytes; }

// Without O_NONBLOCK, opening a FIFO would wait for a writer.
int OpenToRead(const fs::path& path) {
  return open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

FileStamp StampFrom(const struct stat& file) {
  return {
      absl::StrCat(file.st_dev, " ", file.st_ino, " ", file.st_size, " ", file.st_mtim.tv_sec, ".",
                   file.st_mtim.tv_nsec, " ", file.st_ctim.tv_sec, ".", file.st_ctim.tv_nsec),
      std::abs(std::time(nullptr) - file.st_ctim.tv_sec) > kCoarsestTickSeconds};
}

ModelError SystemFault(const fs::path& path, int error) {
  return {path, std::generic_category().message(error)};
}

ModelError ChangedWhileRead(const fs::path& path) {
  return {path, "changed while it was being read: try again once it has been written"};
}

struct stat StatusOf(int descriptor, const fs::path& path) {
  struct stat status = {};
  if (fstat(descriptor, &status) != 0) throw SystemFault(path, errno);
  return status;
}

}  // namespace

FileStamp FileStamp::Of(const fs::path& path) {
  // NFS answers stat from a cache, and asks its server when a file is opened.
  const int descriptor = OpenToRead(path);
  if (descriptor < 0) return {};
  struct stat status = {};
  const bool is_known = fstat(descriptor, &status) == 0;
  close(descriptor);
  return is_known ? StampFrom(status) : FileStamp{.is_settled = false};
}

bool HasWriter(const fs::path& path) {
  // NFS and SMB also refuse a lease that their server has not granted.
  constexpr std::array<int64_t, 5> kLocal = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
                                             TMPFS_MAGIC, OVERLAYFS_SUPER_MAGIC};
  const int descriptor = OpenToRead(path);
  if (descriptor < 0) return false;
  struct statfs system = {};
  // A writer that comes before the close breaks the lease with a signal. SIGIO would kill.
  const bool is_refused = fstatfs(descriptor, &system) == 0 &&
                          std::ranges::count(kLocal, system.f_type) > 0 &&
                          fcntl(descriptor, F_SETSIG, SIGURG) == 0 &&
                          fcntl(descriptor, F_SETLEASE, F_RDLCK) != 0 && errno == EAGAIN;
  close(descriptor);
  return is_refused;
}

std::shared_ptr<InputFile> InputFile::Open(const fs::path& path, int threads) {
  std::shared_ptr<InputFile> file(new InputFile(path, threads));
  file->Reopen();
  const struct stat status = StatusOf(file->descriptor_, path);
  if (!S_ISREG(status.st_mode)) throw ModelError(path, "is not a regular file");
  if (status.st_size == 0) throw ModelError(path, "the file is empty: download it again");
  file->size_ = status.st_size;
  file->stamp_ = StampFrom(status);

  constexpr std::string_view kLfsPointer = "version https://git-lfs";
  if (file->Read({0, std::min<uint64_t>(file->size_, kLfsPointer.size())}) == kLfsPointer) {
    throw ModelError(path, "is a Git LFS pointer, not the file itself: run `git lfs pull`");
  }
  if (current_log != nullptr) current_log->files_.push_back(file);
  return file;
}

InputFile::InputFile(fs::path path, int threads)
    : path_(std::move(path)), threads_(std::clamp(threads, 1, kMostReaders)) {}

InputFile::~InputFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

void InputFile::Reopen() {
  const int descriptor = OpenToRead(path_);
  if (descriptor < 0) {
    if (errno != ENOENT && errno != ENOTDIR) throw SystemFault(path_, errno);
    std::error_code no_link;
    const fs::path target = fs::read_symlink(path_, no_link);
    throw ModelError(path_, no_link ? "the file is missing"
                                    : "is a link to " + target.string() +
                                          ", which is missing: download the model again");
  }
  if (descriptor_ >= 0) close(descriptor_);
  descriptor_ = descriptor;
}

std::vector<uint64_t> InputFile::BlocksOf(ByteRange range, bool are_read) const {
  const std::vector<std::optional<uint64_t>>& known = digests_.at(range);
  std::vector<uint64_t> blocks;
  for (uint64_t block = 0; block < BlockCount(range.size); ++block) {
    if ((!known.empty() && known[block].has_value()) == are_read) blocks.push_back(block);
  }
  return blocks;
}

void InputFile::Scan(ByteRange range, const std::vector<uint64_t>& blocks, ByteRange part,
                     char* out) {
  std::vector<std::optional<uint64_t>>& known = digests_[range];
  if (blocks.empty()) return;
  known.resize(BlockCount(range.size));
  const uint64_t shares = std::clamp<uint64_t>(blocks.size() / kLeastBlocksPerThread, 1, threads_);
  const auto scan_share = [&](uint64_t share) {
    std::vector<char> scratch;
    const uint64_t end = blocks.size() * (share + 1) / shares;
    for (uint64_t i = blocks.size() * share / shares; i < end; ++i) {
      const uint64_t offset = blocks[i] * kBlockBytes;
      const uint64_t size = std::min(kBlockBytes, range.size - offset);
      const uint64_t wanted = std::max(offset, part.first);
      const uint64_t wanted_end = std::min(offset + size, part.first + part.size);
      const bool is_all_wanted = wanted == offset && wanted_end == offset + size;
      if (!is_all_wanted) scratch.resize(size);
      char* const bytes = is_all_wanted ? out + (offset - part.first) : scratch.data();
      for (uint64_t done = 0; done < size;) {
        const ssize_t got = pread(descriptor_, bytes + done, size - done,
                                  static_cast<off_t>(range.first + offset + done));
        if (got == 0) throw ChangedWhileRead(path_);
        if (got < 0 && errno != EINTR) throw SystemFault(path_, errno);
        if (got > 0) done += got;
      }
      const uint64_t digest = std::hash<std::string_view>()({bytes, size});
      if (known[blocks[i]].value_or(digest) != digest) throw ChangedWhileRead(path_);
      known[blocks[i]] = digest;
      if (!is_all_wanted && wanted < wanted_end)
        std::copy_n(bytes + (wanted - offset), wanted_end - wanted, out + (wanted - part.first));
    }
  };
  std::vector<std::future<void>> others;  // They wait when destroyed, should a share throw.
  for (uint64_t share = 1; share < shares; ++share)
    others.push_back(std::async(std::launch::async, scan_share, share));
  scan_share(0);
  for (std::future<void>& other : others) other.get();
}

void InputFile::Recheck(bool always) {
  const struct stat status = StatusOf(descriptor_, path_);
  FileStamp now = StampFrom(status);
  if (now.text == stamp_.text && !always) return;
  if (std::cmp_not_equal(status.st_size, size_)) throw ChangedWhileRead(path_);
  for (const auto& [range, known] : digests_) Scan(range, BlocksOf(range, /*are_read=*/true));
  stamp_ = std::move(now);
}

void InputFile::Read(ByteRange range, char* out) { ReadPart(range, {0, range.size}, out); }

void InputFile::ReadPart(ByteRange range, ByteRange part, char* out) {
  const uint64_t first = part.first / kBlockBytes;
  std::vector<uint64_t> blocks(BlockCount(part.first + part.size) - first);
  std::iota(blocks.begin(), blocks.end(), first);
  const std::lock_guard lock(mutex_);
  Scan(range, blocks, part, out);
  Recheck(/*always=*/false);
}

std::string InputFile::Read(ByteRange range) {
  std::string bytes(range.size, '\0');
  Read(range, bytes.data());
  return bytes;
}

void InputFile::Expect(ByteRange range) {
  const std::lock_guard lock(mutex_);
  digests_.try_emplace(range);
}

uint64_t InputFile::Digest() {
  const std::lock_guard lock(mutex_);
  std::vector<uint64_t> all;
  for (const auto& [range, known] : digests_) {
    Scan(range, BlocksOf(range, /*are_read=*/false));
    std::vector<uint64_t> blocks(known.size());
    std::ranges::transform(known, blocks.begin(), [](const auto& digest) { return *digest; });
    all.push_back(JoinDigests(blocks));
  }
  Recheck(/*always=*/!stamp_.is_settled);
  return JoinDigests(all);
}

void InputFile::Confirm() {
  const std::lock_guard lock(mutex_);
  Reopen();
  Recheck(/*always=*/false);
}

std::string ReadWhole(const std::filesystem::path& path) {
  const std::shared_ptr<InputFile> file = InputFile::Open(path);
  return file->Read({0, file->size()});
}

bool IsListed(const std::filesystem::path& path) {
  return std::filesystem::exists(std::filesystem::symlink_status(path));
}

FileLog::FileLog() : outer_(std::exchange(current_log, this)) {}
FileLog::~FileLog() { current_log = outer_; }

uint64_t JoinDigests(const std::vector<uint64_t>& digests) {
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(digests.data()), digests.size() * sizeof(uint64_t)});
}

}  // namespace tessera::weights
