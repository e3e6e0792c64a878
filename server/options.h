#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "common/base/environment.h"
#include "common/base/installation.h"
#include "common/base/secrets.h"
#include "common/net/address.h"
#include "common/net/server/tls.h"
#include "server/cluster/cluster_options.h"

namespace tessera::server {

struct ServerOptions {
  ClusterOptions cluster;
  bool check = false;  // Only look at the model.
  Address grpc;
  Address http;
  std::filesystem::path ready_file;  // Empty for none.
  absl::Duration drain_timeout = absl::Minutes(10);
  absl::Duration upload_timeout = absl::Minutes(2);
  Keyring api_keys;
  std::optional<ServerTls> tls;
  Address workers = {.host = "127.0.0.1"};
  std::string worker_token;
};

// What the defaults depend on.
struct Machine {
  Installation installation;
  bool has_gpu = false;
  int cores = 1;
  Environment environment;

  static Machine Detect();
};

// Reads the command line, less the program's name, the environment and the files that they name.
// Returns nothing if it asked for help or the version, which has then been printed.
absl::StatusOr<std::optional<ServerOptions>> ParseOptions(const std::vector<std::string>& arguments,
                                                          const Machine& machine);

}  // namespace tessera::server
