// The subcommands of `tessera`. Results go to standard output, all else to standard error.
#pragma once

#include <string>

#include "client/client.h"

namespace tessera::cli {

// Writes each picture as it arrives, to the files that `out` names (see OutputNames).
absl::Status Generate(const Client& client, const v1::GenerateRequest& request,
                      const std::string& out);

struct BenchOptions {
  int warmup = 1;  // Requests that are not counted: the first at a size picks algorithms.
  int requests = 5;
  int clients = 1;  // Each sends its next request when its last one has ended.
  bool json = false;
};

// Reports step time, latency at the client, throughput and the workers' peak memory.
absl::Status Bench(const Client& client, const v1::GenerateRequest& request,
                   const BenchOptions& options);

}  // namespace tessera::cli
