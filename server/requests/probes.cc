#include "server/requests/probes.h"

#include <chrono>
#include <future>
#include <list>
#include <memory>

#include <absl/strings/str_cat.h>

namespace tessera::server {

Probes::Probes(EventLoop& loop, std::function<absl::Status()> readiness, absl::Duration patience)
    : loop_(loop),
      readiness_(std::move(readiness)),
      patience_(patience),
      thread_(std::bind_front(&Probes::Run, this)) {}

void Probes::Stop() {
  thread_.request_stop();
  asked_.Close();
  if (thread_.joinable()) thread_.join();
}

void Probes::Run(const std::stop_token& stop) {
  using std::chrono::milliseconds;
  const absl::Status stuck = absl::UnavailableError(absl::StrCat(
      "the event loop has been stuck for ", absl::ToDoubleSeconds(patience_), " s or more"));
  std::list<Listener> listeners;
  std::future<absl::Status> answer;  // Valid while the loop owes it.
  std::chrono::steady_clock::time_point due;
  while (!stop.stop_requested()) {
    // It asks the loop unprompted too, so that a probe finds a stuck one out without waiting.
    for (auto listener = asked_.PopWithin(milliseconds(1000)); listener;
         listener = asked_.PopWithin(milliseconds(0))) {
      listeners.push_back(*std::move(listener));
    }
    if (!answer.valid() || answer.wait_for(milliseconds(0)) == std::future_status::ready) {
      const auto ping = std::make_shared<std::packaged_task<absl::Status()>>(readiness_);
      answer = ping->get_future();
      due = std::chrono::steady_clock::now() + absl::ToChronoNanoseconds(patience_);
      loop_.PostAfter(-absl::Hours(24), [ping] { (*ping)(); });  // Long overdue, and so first.
    }
    const Health health = answer.wait_until(due) == std::future_status::ready
                              ? Health{absl::OkStatus(), answer.get()}
                              : Health{stuck, stuck};
    listeners.remove_if([&](const Listener& listener) { return !listener(health); });
  }
}

}  // namespace tessera::server
