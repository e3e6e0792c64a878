#pragma once

#include <functional>
#include <memory>
#include <thread>

#include <absl/status/statusor.h>

#include "server/api/address.h"
#include "server/metrics/metrics.h"

namespace httplib {
class Server;
}

namespace tessera::server {

// Serves /metrics, /healthz and /readyz on threads of its own, until it is destroyed.
class HttpEndpoints {
 public:
  // `is_ready` is called from those threads.
  static absl::StatusOr<std::unique_ptr<HttpEndpoints>> Start(Address address,
                                                              const Metrics& metrics,
                                                              std::function<bool()> is_ready);
  ~HttpEndpoints();

  // With the port that it got.
  const Address& address() const { return address_; }

 private:
  HttpEndpoints(std::unique_ptr<httplib::Server> server, Address address);

  std::unique_ptr<httplib::Server> server_;
  Address address_;
  std::thread thread_;
};

}  // namespace tessera::server
