#pragma once

#include <map>
#include <vector>

#include "server/scheduler/scheduler.h"

namespace tessera::server {

// Chooses whom to tell their place in the queue, so that a tick's work does not grow with it: the
// first requests at every tick, and the others in turn, from one walk for all of them.
class QueuePositions {
 public:
  static constexpr size_t kSlice = 256;

  // By request, from 1. Some of those past the first slice may have left the queue since the walk.
  std::map<JobId, int> Tick(const Scheduler& scheduler) {
    std::map<JobId, int> positions;
    for (const JobId request : scheduler.WaitingRequests(kSlice))
      positions.emplace(request, static_cast<int>(positions.size()) + 1);
    if (positions.size() < kSlice) {
      walk_.clear();
    } else if (next_ >= walk_.size()) {
      walk_ = scheduler.WaitingRequests();
      next_ = kSlice;
    }
    for (const size_t end = next_ + kSlice; next_ < end && next_ < walk_.size(); ++next_)
      positions.emplace(walk_[next_], static_cast<int>(next_) + 1);
    return positions;
  }

 private:
  std::vector<JobId> walk_;
  size_t next_ = 0;
};

}  // namespace tessera::server
