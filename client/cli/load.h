// The load that `tessera bench` puts on a server.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "tessera/client.h"

namespace tessera::cli {

using AnyRequest = std::variant<v1::GenerateRequest, v1::CompleteRequest>;

// What became of one of the requests that take turns.
struct Turns {
  std::vector<double> seconds;  // From end to end.
  v1::Settings settings;        // For text, only the approximations.
  int prompt_tokens = 0;        // Of one request.
  int64_t completion_tokens = 0;
};

struct Measurements {
  // By what was timed. "health" is gRPC's health check, made every 50 ms beside the load.
  std::map<std::string, std::vector<double>> seconds;
  std::vector<Turns> turns;  // By request.
  int images = 0;            // Or videos.
  int64_t frames = 0;
  double flops = 0;
  int refused = 0;  // As overload. Any other error ends the run.
  double wall_seconds = 0;
};

// Both send each of `mix` in turn, `requests` in all.
//
// Each client has its own connection, and sends its next request when its last one has ended.
absl::StatusOr<Measurements> RunClosedLoop(const Client::Options& connection,
                                           const std::vector<AnyRequest>& mix, int requests,
                                           int clients);

// Requests arrive as a Poisson process, the same in every run. Each is timed from when it was due.
absl::StatusOr<Measurements> RunOpenLoop(const Client::Options& connection,
                                         const std::vector<AnyRequest>& mix, int requests,
                                         double per_second);

}  // namespace tessera::cli
