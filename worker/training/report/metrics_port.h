#pragma once

#include <span>

#include <prometheus/registry.h>

#include "common/net/address.h"
#include "worker/training/report/figures.h"

struct MHD_Daemon;

namespace tessera::training {

// Serves a run's figures at /metrics, from a thread of its own, until it is destroyed.
class MetricsPort {
 public:
  // Logs where it listens. Throws if it cannot.
  explicit MetricsPort(Address address);
  MetricsPort(const MetricsPort&) = delete;
  ~MetricsPort();

  void Show(std::span<const float> losses, const Figures& figures);

 private:
  prometheus::Registry registry_;
  MHD_Daemon* daemon_ = nullptr;
};

}  // namespace tessera::training
