#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <string>
#include <vector>

#include <absl/time/time.h>

namespace tessera::server {

using JobId = uint64_t;

// Gives, for each of a job's steps, the key of the micro-batches that it may be in. The scheduler
// only compares keys.
using BatchKeys = std::function<std::string(int step)>;

// What one group of workers does next. Every running job takes one step in each plan.
struct Plan {
  struct Admission {
    JobId job = 0;
    absl::Duration waited;  // Since it was submitted, or put back in the queue.
  };

  int group = 0;
  std::vector<JobId> removals;
  std::vector<Admission> admissions;
  std::vector<std::vector<JobId>> micro_batches;
};

// Decides which jobs run where and together: events and the time in, plans out. It does no I/O,
// reads no clock and is not thread-safe. It does not know how many steps a job takes; it plans
// steps until the workers say that the job has finished.
class Scheduler {
 public:
  struct Options {
    int groups = 1;
    int stages = 1;         // Of each group's pipeline.
    int micro_batches = 1;  // That a group's jobs are spread over, to keep its pipeline full.
    int max_batch = 4;      // Jobs in a micro-batch.
  };

  explicit Scheduler(const Options& options);

  void Submit(JobId job, BatchKeys keys, absl::Time now);
  // The job has taken its last step. It stays with its group, to be replayed should that go down,
  // until it is removed.
  void OnLastStep(JobId job);
  // Forgets a job, whether it was delivered or cancelled.
  void Remove(JobId job);

  void OnGroupUp(int group);
  // Puts the group's jobs back at the front of the queue, each to be replayed alone. A job that
  // was already being replayed alone is to blame: it is forgotten and returned.
  std::vector<JobId> OnGroupDown(int group, absl::Time now);
  // Every rank has finished the group's oldest outstanding plan.
  void OnPlanDone(int group);

  // The plans to send now, in order. Call it after each event.
  std::vector<Plan> TakePlans(absl::Time now);

  int queued() const { return static_cast<int>(queue_.size()); }
  int running() const { return static_cast<int>(jobs_.size()) - queued(); }

 private:
  static constexpr int kQueued = -1;

  struct Job {
    BatchKeys keys;
    absl::Time queued_at;
    int group = kQueued;
    int planned_steps = 0;
    bool finished = false;
    bool runs_alone = false;
  };

  struct Group {
    bool up = false;
    int outstanding_plans = 0;
    std::vector<JobId> jobs;  // In the order that they came.
    std::vector<JobId> removals;
  };

  std::vector<JobId> Stepping(const Group& group) const;
  bool HasRoom(const Group& group, const Job& job) const;
  void AssignQueuedJobs();
  std::vector<std::vector<JobId>> FormMicroBatches(const std::vector<JobId>& jobs) const;

  Options options_;
  std::map<JobId, Job> jobs_;
  std::list<JobId> queue_;
  std::vector<Group> groups_;
};

}  // namespace tessera::server
