#pragma once

#include <memory>
#include <span>

#include <prometheus/registry.h>

#include "common/net/server/http_server.h"
#include "worker/training/report/figures.h"

namespace tessera::training {

// Serves a run's figures at /metrics, from a thread of its own, until it is destroyed.
class MetricsPort {
 public:
  // Logs where it listens. Throws if it cannot.
  explicit MetricsPort(const Address& address);

  void Show(std::span<const float> losses, const Figures& figures);

 private:
  prometheus::Registry registry_;
  std::unique_ptr<HttpServer> server_;
};

}  // namespace tessera::training
