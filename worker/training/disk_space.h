// Whether a run's files will fit, told before its first step.
#pragma once

#include <cstdint>

#include "worker/training/tasks/training_task.h"

namespace tessera::training {

// Upper bounds, in bytes.
struct FileSizes {
  int64_t checkpoint = 0;
  int64_t out = 0;
};

// Every rank makes this call.
FileSizes SizesOfFiles(const Options& options, const ProcessGroups& groups,
                       const TrainingTask& task);

// Throws unless the file systems of --out and of the checkpoint have room for all that the steps
// after `steps_done` write. A run that has done any has its checkpoint on the disk already.
void CheckDiskSpace(const Options& options, const FileSizes& sizes, int64_t steps_done);

}  // namespace tessera::training
