// The load that `tessera bench` puts on a server.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "client/client.h"

namespace tessera::cli {

struct Measurements {
  // By what was timed. "health" is gRPC's health check, made every 50 ms beside the load.
  std::map<std::string, std::vector<double>> seconds;
  v1::Settings settings;
  int images = 0;
  int refused = 0;  // As overload. Any other error ends the run.
  double wall_seconds = 0;
};

// Each client has its own connection, and sends its next request when its last one has ended.
absl::StatusOr<Measurements> RunClosedLoop(const Client::Options& connection,
                                           const v1::GenerateRequest& request, int requests,
                                           int clients);

// Requests arrive as a Poisson process, the same in every run. Each is timed from when it was due.
absl::StatusOr<Measurements> RunOpenLoop(const Client::Options& connection,
                                         const v1::GenerateRequest& request, int requests,
                                         double per_second);

}  // namespace tessera::cli
