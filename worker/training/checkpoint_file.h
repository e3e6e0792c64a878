#pragma once

#include <map>
#include <optional>
#include <string>

#include "worker/training/checkpoint_format.h"

namespace tessera::training {

// A run's checkpoint: which file it may resume, and when the file is its own to remove. Every rank
// makes the same calls.
class CheckpointFile {
 public:
  // All outlive it. Refuses a checkpoint that a run under way is using.
  CheckpointFile(const Options& options, const ProcessGroups& groups, Trainer& trainer);

  // Does nothing if there is no such file. Refuses one that is damaged or not of this run, and
  // leaves it as it is.
  void Resume();

  // From now on the disk holds so many bytes for the next save, whatever else fills it.
  void Reserve(int64_t bytes);
  // If the file cannot be written, returns why. It then still holds a whole save, if it held one.
  std::optional<std::string> Save(bool is_last);
  // For when --out is on the disk. Removes a checkpoint that no command has asked for by name.
  void Finish() const;

 private:
  void RequireSameRun(const SavedRun& saved) const;

  const Options& options_;
  const ProcessGroups& groups_;
  Trainer& trainer_;
  std::map<std::string, std::string> identity_;  // What must not change, by its flags.
  bool is_kept_;
  int64_t saved_steps_ = 0;
  int64_t reserved_bytes_ = 0;
  std::optional<weights::DraftFile> draft_;  // The leading rank's. It is the lock too.
};

}  // namespace tessera::training
