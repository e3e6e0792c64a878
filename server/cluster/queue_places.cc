#include "server/cluster/queue_places.h"

#include <utility>

#include <absl/strings/str_cat.h>

#include "common/net/grpc_status.h"

namespace tessera::server {

int64_t QueuePlaces::HeldBy(const std::string& key, Priority priority) const {
  return scheduler_.places(priority).held(key) + kept_[static_cast<int>(priority)].held(key);
}

absl::Status QueuePlaces::CheckRoomFor(const OpenRequest& request,
                                       absl::Duration retry_delay) const {
  const Priority priority = request.priority();
  const int64_t total =
      scheduler_.places(priority).total() + kept_[static_cast<int>(priority)].total();
  const int64_t held = HeldBy(request.key(), priority);
  FairShare places(limits_.queue, limits_.has_several_keys);
  places.Add("own", held);
  places.Add("others", total - held);
  // An empty queue takes any request, or one larger than the queue could never be served.
  if (total == 0 || places.HasRoom("own", request.jobs())) return absl::OkStatus();
  const std::string why =
      total + request.jobs() > limits_.queue
          ? absl::StrCat(": ", total, " jobs wait and the limit is ", limits_.queue)
          : absl::StrCat(" for this API key: ", held,
                         " of its jobs wait, and it may hold no more of the ", limits_.queue,
                         " places than it leaves free");
  return OverloadedError(absl::StrCat("the queue is full", why, "; try again later"), retry_delay);
}

void QueuePlaces::Keep(const OpenRequest& request, int jobs) {
  const int change = jobs - std::exchange(by_request_[&request], jobs);
  if (jobs == 0) by_request_.erase(&request);
  if (change == 0) return;
  kept_[static_cast<int>(request.priority())].Add(request.key(), change);
  changed_keys_.insert(request.key());
}

int QueuePlaces::queued() const {
  int64_t jobs = scheduler_.queued();
  for (const FairShare& places : kept_) jobs += places.total();
  return static_cast<int>(jobs);
}

std::map<std::string, int> QueuePlaces::TakeQueuedByKey() {
  for (const auto& [key, jobs] : scheduler_.TakeQueuedByKey()) changed_keys_.insert(key);
  std::map<std::string, int> jobs;
  for (const std::string& key : std::exchange(changed_keys_, {})) {
    for (int priority = 0; priority < kPriorities; ++priority)
      jobs[key] += static_cast<int>(HeldBy(key, static_cast<Priority>(priority)));
  }
  return jobs;
}

}  // namespace tessera::server
