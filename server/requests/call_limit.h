#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include <grpcpp/server_context.h>

namespace tessera::server {

// Bounds each key's gRPC calls that take no place among the open streams: probes, questions and
// refusals. Past the limit the oldest is cancelled, so stalled ones keep no newcomer out.
// Thread-safe.
class CallLimit {
 public:
  explicit CallLimit(size_t limit) : limit_(limit) {}

  // Counts the call until the result is let go, which must be while its context lasts.
  std::shared_ptr<void> Add(const std::string& key, grpc::CallbackServerContext& context) {
    const std::lock_guard lock(mutex_);
    Calls& calls = open_[key];
    if (calls.size() == limit_) {
      std::exchange(calls.front(), nullptr)->TryCancel();
      cancelled_.splice(cancelled_.end(), calls, calls.begin());
    }
    return {this, [this, &calls, call = calls.insert(calls.end(), &context)](void*) {
              const std::lock_guard leaving(mutex_);
              (*call != nullptr ? calls : cancelled_).erase(call);
            }};
  }

 private:
  using Calls = std::list<grpc::CallbackServerContext*>;

  const size_t limit_;
  std::mutex mutex_;
  std::map<std::string, Calls> open_;
  Calls cancelled_;  // Each is null.
};

}  // namespace tessera::server
