#pragma once

#include <memory>
#include <span>
#include <thread>

#include <prometheus/registry.h>

#include "common/net/address.h"
#include "worker/training/report/figures.h"

struct event_base;
struct evhttp;

namespace tessera::training {

// Serves a run's figures at /metrics, from a thread of its own, until it is destroyed.
class MetricsPort {
 public:
  // Logs where it listens. Throws if it cannot.
  explicit MetricsPort(Address address);
  ~MetricsPort();

  void Show(std::span<const float> losses, double gradient_norm, const Figures& figures);

 private:
  prometheus::Registry registry_;
  std::unique_ptr<event_base, void (*)(event_base*)> events_;
  std::unique_ptr<evhttp, void (*)(evhttp*)> http_;
  std::thread thread_;
};

}  // namespace tessera::training
