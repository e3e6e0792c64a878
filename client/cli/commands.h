// The subcommands of `tessera`. Results go to standard output, all else to standard error.
#pragma once

#include <optional>
#include <string>

#include "client/client.h"

namespace tessera::cli {

struct GenerateOptions {
  std::string out = "out.png";         // See OutputNames.
  std::string preview;                 // Empty for none.
  std::optional<std::string> prompts;  // A file of them, in place of the request's one.
  int concurrency = 16;                // How many of those run at a time.
};

// Writes each picture as it arrives, in the format that its name promises.
absl::Status Generate(const Client::Options& connection, v1::GenerateRequest request,
                      const GenerateOptions& options);

struct BenchOptions {
  int warmup = 1;  // Requests that are not counted: the first at a size picks algorithms.
  int requests = 5;
  int clients = 1;            // Each sends its next request when its last one has ended.
  std::optional<float> rate;  // In place of clients: arrivals a second.
  bool json = false;
};

// Reports step time, latency at the client, throughput and the workers' peak memory.
absl::Status Bench(const Client::Options& connection, const v1::GenerateRequest& request,
                   const BenchOptions& options);

}  // namespace tessera::cli
