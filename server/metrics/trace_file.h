#pragma once

#include <filesystem>
#include <fstream>

#include "tessera/worker/v1/worker.pb.h"

namespace tessera::server {

// Every rank's spans in Chrome's trace format, which Perfetto opens. The format allows a missing
// end, so the file of a running or killed server opens too. Not thread-safe.
class TraceFile {
 public:
  TraceFile(const std::filesystem::path& file, int ranks);
  ~TraceFile();

  void Add(int rank, const worker::v1::PlanDone& report);

 private:
  std::ofstream out_;
};

}  // namespace tessera::server
