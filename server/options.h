#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "common/installation.h"
#include "server/api/address.h"
#include "server/cluster/cluster_options.h"

namespace tessera::server {

struct ServerOptions {
  ClusterOptions cluster;
  Address grpc;
  Address http;
  std::filesystem::path ready_file;  // Empty for none.
};

// What the defaults depend on.
struct Machine {
  Installation installation;
  bool has_gpu = false;
  int cores = 1;

  static Machine Detect();
};

// Reads the command line, less the program's name. Returns nothing if it asked for help or the
// version, which has then been printed.
absl::StatusOr<std::optional<ServerOptions>> ParseOptions(std::vector<std::string> arguments,
                                                          const Machine& machine);

}  // namespace tessera::server
