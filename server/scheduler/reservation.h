#pragma once

#include <algorithm>
#include <set>

#include "server/scheduler/scheduling_info.h"

namespace tessera::server {

// A waiting job's claim on a lane that has no room for it yet. Other jobs may still start there
// (backfilling, as in Slurm), for `allowance` and for as much work as the jobs that are waited for
// do meanwhile. So small work keeps half of the time, and the holder's wait at most doubles.
class Reservation {
 public:
  Reservation(JobId holder, double allowance)
      : holder_(holder), allowance_(allowance), credit_(allowance) {}

  JobId holder() const { return holder_; }

  // The most work that may start now, when the lane has `work_left`. Credit that would outlast
  // that is lost, but for the allowance.
  double Room(double work_left) const { return std::min(credit_, std::max(work_left, allowance_)); }
  void Backfill(JobId job, double work, double work_left) {
    backfilled_.insert(job);
    credit_ = Room(work_left) - work;
  }

  // Of any job of the lane.
  void RecordStep(JobId job, double cost) { credit_ += backfilled_.contains(job) ? 0 : cost; }
  void Forget(JobId job) { backfilled_.erase(job); }

 private:
  JobId holder_;
  double allowance_;
  double credit_;
  std::set<JobId> backfilled_;
};

}  // namespace tessera::server
