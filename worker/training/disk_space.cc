#include "worker/training/disk_space.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <string>

#include <absl/strings/str_format.h>

#include "worker/training/errors.h"
#include "worker/weights/draft_file.h"

namespace tessera::training {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kHeaderBytesOfTensor = 128;  // Beside its name.
constexpr int64_t kBlockBytes = 4096;
// Metadata, folders, and a new GPT-2's configuration and tokenizer.
constexpr int64_t kSmallFilesBytes = 16 * kBlockBytes;

fs::path FolderOf(const fs::path& file) { return file.parent_path() / "."; }

dev_t FileSystemOf(const fs::path& file) {
  struct stat status = {};
  stat(FolderOf(file).c_str(), &status);
  return status.st_dev;
}

std::string InMegabytes(int64_t bytes) {
  return absl::StrFormat("%.1f MB", static_cast<double>(bytes) / 1e6);
}

void RequireRoom(const fs::path& file, int64_t bytes, const std::string& what, const char* flags) {
  std::error_code unknown;
  const fs::space_info space = fs::space(FolderOf(file), unknown);
  // Some network and FUSE file systems give no figures.
  if (unknown || space.capacity == 0 || space.available >= static_cast<uint64_t>(bytes)) return;
  Fail("no room for ", what, ": ", InMegabytes(bytes), " are needed, and that disk has ",
       InMegabytes(static_cast<int64_t>(space.available)), " free; make room, or put ", flags,
       " on another disk");
}

}  // namespace

FileSizes SizesOfFiles(const Options& options, const ProcessGroups& groups,
                       const TrainingTask& task) {
  int64_t own = 0;
  for (const Parameter& parameter : task.parameters()) {
    if (groups.replicas->rank() > 0 || (parameter.is_tied && !groups.is_first_stage())) continue;
    own += parameter.value.numel() * int64_t{sizeof(float)};
    for (const std::string& name : parameter.names) own += std::ssize(name) + kHeaderBytesOfTensor;
  }
  const auto learned = groups.Compare({static_cast<double>(own)}).sum().item<int64_t>();
  FileSizes sizes = {
      .checkpoint = 3 * learned + options.steps * int64_t{sizeof(float)} + kSmallFilesBytes,
      .out = learned + kSmallFilesBytes};
  if (options.out.empty()) return sizes;
  for (const auto& [name, source] : task.CopiedFiles()) {
    sizes.out += static_cast<int64_t>(fs::file_size(source)) + kBlockBytes;
  }
  return sizes;
}

void CheckDiskSpace(const Options& options, const FileSizes& sizes, int64_t steps_done) {
  const fs::path& out = options.out;
  const fs::path& checkpoint = options.checkpoint;
  const std::string out_words = "--out " + out.string();
  if (!out.empty()) {
    fs::remove_all(weights::DraftOf(out));  // A killed run's.
    RequireRoom(out, sizes.out, out_words, "--out");
  }
  if (checkpoint.empty() || steps_done == options.steps) return;

  // Each save but a run's first is drafted while the one before it is still there.
  const int64_t added = steps_done == 0 ? sizes.checkpoint : 0;
  const bool replaces = steps_done > 0 || options.checkpoint_every < options.steps;
  const int64_t draft = replaces ? sizes.checkpoint : 0;
  const std::string words = "the checkpoint " + checkpoint.string();
  RequireRoom(checkpoint, added + draft, words + (replaces ? " and its next version" : ""),
              "--checkpoint");
  if (!out.empty() && FileSystemOf(out) == FileSystemOf(checkpoint)) {
    RequireRoom(out, added + sizes.out, out_words + " and " + words, "--out or --checkpoint");
  }
}

}  // namespace tessera::training
