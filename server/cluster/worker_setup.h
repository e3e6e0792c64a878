// What a rank is told before it starts.
#pragma once

#include <string>

#include "common/base/environment.h"
#include "server/cluster/cluster_options.h"
#include "tessera/worker/v1/worker.pb.h"

namespace tessera::server {

namespace wire = ::tessera::worker::v1;

// Where the workers that the server starts call it.
struct WorkerEndpoint {
  std::string address;
  std::string token;
};

Environment WorkerEnvironment(const ClusterOptions& options, const WorkerEndpoint& endpoint,
                              int rank);
wire::Setup WorkerSetup(const ClusterOptions& options, const wire::Hello& hello);

}  // namespace tessera::server
