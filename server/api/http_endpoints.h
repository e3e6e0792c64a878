#pragma once

#include <functional>
#include <memory>
#include <thread>

#include <absl/status/statusor.h>

#include "common/net/address.h"
#include "common/secrets.h"
#include "server/api/tls.h"
#include "server/metrics/metrics.h"

struct event_base;
struct evhttp;
struct evhttp_request;

namespace tessera::server {

// Serves /metrics, /healthz and /readyz until it is destroyed. One thread of its own waits on all
// connections, so no number of slow or idle ones holds up a probe.
class HttpEndpoints {
 public:
  // All outlive the end points, and are used from their thread.
  struct Sources {
    const Metrics& metrics;
    const Keyring& api_keys;
    const ServerTls* tls;  // Null for plain HTTP.
    // OK, or why the server takes no work.
    std::function<absl::Status()> readiness;
  };

  static absl::StatusOr<std::unique_ptr<HttpEndpoints>> Start(const Address& address,
                                                              Sources sources);
  ~HttpEndpoints();

  // With the port that it got.
  const Address& address() const { return address_; }

 private:
  HttpEndpoints(Address address, Sources sources);
  void Answer(evhttp_request* request) const;

  Address address_;
  const Sources sources_;
  std::unique_ptr<event_base, void (*)(event_base*)> events_;
  std::unique_ptr<evhttp, void (*)(evhttp*)> http_;
  std::thread thread_;
};

}  // namespace tessera::server
