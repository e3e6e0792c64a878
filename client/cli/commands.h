// The subcommands of `tessera`. Results go to standard output, all else to standard error.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tessera/client.h"

namespace tessera::cli {

struct GenerateOptions {
  std::optional<std::string> out;      // See OutputNames.
  std::string preview;                 // Empty for none.
  std::optional<std::string> prompts;  // A file of them, in place of the request's one.
  int concurrency = 16;                // How many of those run at a time.
  bool overwrite = false;
  bool no_metadata = false;
  bool json = false;
};

// Writes each image or video as it arrives, in the format that its name promises. Destination says
// what becomes of a name that is taken.
absl::Status Generate(const Client::Options& connection, v1::GenerateRequest request,
                      const GenerateOptions& options);

// Prints the continuation as it comes or, as JSON, at the end with its summary.
absl::Status Complete(const Client::Options& connection, const v1::CompleteRequest& request,
                      bool json);

// The models' task decides which of the two requests is sent.
struct BenchRequests {
  v1::GenerateRequest images;
  v1::CompleteRequest text;
  // A flag that was given and that only the one or the other has; empty for none.
  std::string image_flag, text_flag;
  std::vector<std::string> models;  // They take turns. None for the default.
};

struct BenchOptions {
  int warmup = 1;  // Requests that are not counted: the first at a size picks algorithms.
  int requests = 5;
  int clients = 1;            // Each sends its next request when its last one has ended.
  std::optional<float> rate;  // In place of clients: arrivals a second.
  bool json = false;
};

// Reports step or token times, latency at the client, throughput and the workers' peak memory.
absl::Status Bench(const Client::Options& connection, const BenchRequests& requests,
                   const BenchOptions& options);

// `tessera status`: the models, the layout, the queue, the workers and the names that requests for
// `model_name` may use. Without `json` or `all`, long lists of those are cut.
absl::Status ShowStatus(const Client::Options& connection, const std::string& model_name, bool json,
                        bool all);

// `tessera models`: each model that requests may name, and its state.
absl::Status ShowModels(const Client::Options& connection, bool json);

}  // namespace tessera::cli
