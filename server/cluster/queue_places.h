#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include <absl/status/status.h>

#include "server/cluster/cluster_options.h"
#include "server/cluster/open_request.h"
#include "server/scheduler/scheduler.h"

namespace tessera::server {

// All the jobs that wait: those in the scheduler's queues, and those that keep a place there while
// they are out of its sight, as when their model is being read.
class QueuePlaces {
 public:
  QueuePlaces(Scheduler& scheduler, const ServingLimits& limits)
      : scheduler_(scheduler),
        limits_(limits),
        kept_(kPriorities, FairShare(limits.queue, limits.has_several_keys)) {}

  // A refusal says that the server is overloaded.
  absl::Status CheckRoomFor(const OpenRequest& request, absl::Duration retry_delay) const;
  // In place of those that the request had. It must be down to 0 before it is destroyed.
  void Keep(const OpenRequest& request, int jobs);

  int queued() const;
  // The jobs of each API key whose number may have changed since the last call.
  std::map<std::string, int> TakeQueuedByKey();

 private:
  int64_t HeldBy(const std::string& key, Priority priority) const;

  Scheduler& scheduler_;
  const ServingLimits& limits_;
  std::vector<FairShare> kept_;  // By priority.
  std::map<const OpenRequest*, int> by_request_;
  std::set<std::string> changed_keys_;
};

}  // namespace tessera::server
