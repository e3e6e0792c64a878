#pragma once

#include <filesystem>
#include <memory>
#include <thread>

#include <absl/status/status.h>
#include <absl/time/time.h>

#include "tessera/worker/v1/worker.pb.h"

namespace tessera::server {

// Every rank's spans in Chrome's trace format, which Perfetto opens. The format allows a missing
// end, so the file of a running or killed server opens too, as does one that a failure cut short.
//
// A thread of its own opens and writes the file. The first failure is logged at once and ends the
// trace, as does a backlog of more than `most_unwritten` bytes. Not thread-safe.
class TraceFile {
 public:
  TraceFile(const std::filesystem::path& file, int ranks, size_t most_unwritten = size_t{32} << 20);
  // Without Close, the end may be missing.
  ~TraceFile();

  // Never blocks.
  void Add(int rank, const worker::v1::PlanDone& report);
  // Ends the file, and tells whether all of it was written within `patience`.
  absl::Status Close(absl::Duration patience);

 private:
  class Writer;

  // Shared with the thread, which is left behind if it is stuck in a call to the system.
  std::shared_ptr<Writer> writer_;
  std::thread thread_;
};

}  // namespace tessera::server
