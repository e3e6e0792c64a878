#pragma once

#include <atomic>
#include <memory>
#include <string>

#include <absl/status/status.h>

#include "common/secrets.h"

namespace tessera::server {

// Who may call, and how many at once, through all front doors together. Thread-safe.
class Gate {
 public:
  struct Leave {
    void operator()(Gate* gate) const { --gate->open_streams_; }
  };

  // Counts as an open stream, admitted or not, until it is destroyed. Keep it until the client has
  // taken the whole reply.
  struct Pass {
    absl::Status status;  // UNAUTHENTICATED, or overloaded.
    std::unique_ptr<Gate, Leave> place;
  };

  // With no `api_keys`, every caller is admitted.
  Gate(const Keyring& api_keys, int max_streams) : api_keys_(api_keys), max_streams_(max_streams) {}

  // Both take the value of an Authorization header, empty if there is none.
  absl::Status Authenticate(const std::string& authorization) const;
  Pass Enter(const std::string& authorization);

  bool has_keys() const { return !api_keys_.empty(); }
  int open_streams() const { return open_streams_; }

 private:
  const Keyring& api_keys_;
  const int max_streams_;
  std::atomic<int> open_streams_ = 0;
};

}  // namespace tessera::server
