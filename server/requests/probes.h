#pragma once

#include <functional>
#include <thread>
#include <utility>

#include <absl/status/status.h>
#include <absl/time/time.h>

#include "common/base/blocking_queue.h"
#include "server/runtime/event_loop.h"

namespace tessera::server {

// Answers health probes by way of the event loop, ahead of the tasks that wait there. So they pass
// however busy the loop is, and fail if it stays in one task. Thread-safe, and never blocks.
class Probes {
 public:
  struct Health {
    absl::Status liveness;
    absl::Status readiness;
  };
  // Runs on the probes' thread. If it returns true, it is called again, at least once a second.
  using Listener = std::function<bool(const Health&)>;

  // `readiness` is called on the loop, which has `patience` to get to it.
  Probes(EventLoop& loop, std::function<absl::Status()> readiness,
         absl::Duration patience = absl::Seconds(3));
  ~Probes() { Stop(); }

  void Check(Listener listener) { asked_.Push(std::move(listener)); }
  // Lets those who listen hear of a change now.
  void Refresh() {
    Check([](const Health&) { return false; });
  }
  // Before the loop stops. No listener is called afterwards.
  void Stop();

 private:
  void Run(const std::stop_token& stop);

  EventLoop& loop_;
  const std::function<absl::Status()> readiness_;
  const absl::Duration patience_;
  BlockingQueue<Listener> asked_;
  std::jthread thread_;
};

}  // namespace tessera::server
