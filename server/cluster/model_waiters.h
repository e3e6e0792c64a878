#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <utility>

#include <absl/status/status.h>

#include "server/scheduler/scheduling_info.h"

namespace tessera::server {

// Callers that wait for models, each model's in the order of their coming. Each is called once, and
// may then add or cancel others.
class ModelWaiters {
 public:
  using Done = std::function<void(const absl::Status&)>;

  // A client waits for one thing at a time. It is null for a caller that never cancels.
  void Add(ModelId model, const void* client, Done done) {
    const Place place = {model, next_number_++};
    waiting_[place] = {client, std::move(done)};
    if (client != nullptr) by_client_[client] = place;
  }

  size_t size() const { return waiting_.size(); }
  bool HasAny(ModelId model) const {
    const auto first = waiting_.lower_bound({model, 0});
    return first != waiting_.end() && first->first.first == model;
  }

  // Returns whether there was one.
  bool ReleaseOne(ModelId model, const absl::Status& status) {
    if (!HasAny(model)) return false;
    Release(waiting_.lower_bound({model, 0})->first, status);
    return true;
  }
  void ReleaseAll(ModelId model, const absl::Status& status) {
    while (ReleaseOne(model, status)) continue;
  }
  void ReleaseAll(const absl::Status& status) {
    while (!waiting_.empty()) Release(waiting_.begin()->first, status);
  }
  void Cancel(const void* client) {
    const auto place = by_client_.find(client);
    if (place != by_client_.end()) Release(place->second, absl::CancelledError());
  }

 private:
  using Place = std::pair<ModelId, uint64_t>;

  struct Waiter {
    const void* client = nullptr;
    Done done;
  };

  void Release(Place place, const absl::Status& status) {
    const Waiter waiter = std::move(waiting_.extract(place).mapped());
    by_client_.erase(waiter.client);
    waiter.done(status);
  }

  std::map<Place, Waiter> waiting_;
  std::map<const void*, Place> by_client_;
  uint64_t next_number_ = 0;
};

}  // namespace tessera::server
