#pragma once

#include <optional>
#include <string>

#include "common/flags/command_line.h"
#include "server/options.h"

namespace tessera::server {

// The flags that say where the server listens, and who may call it.
class AccessFlags {
 public:
  void AddTo(CLI::App& app);
  // Reads the secrets and certificates. Throws CLI::ValidationError.
  void Apply(ServerOptions& options) const;

  bool workers_join() const { return workers_.has_value(); }

 private:
  std::string grpc_ = "127.0.0.1:50051";
  std::string http_ = "127.0.0.1:8000";
  std::optional<std::string> workers_, api_keys_file_, worker_token_file_;
  std::optional<std::string> certificate_, key_, client_authorities_;
  bool allow_unauthenticated_ = false;
};

}  // namespace tessera::server
