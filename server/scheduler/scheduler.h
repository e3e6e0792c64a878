#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include <absl/time/time.h>

#include "server/scheduler/fair_queue.h"
#include "server/scheduler/memory_model.h"
#include "server/scheduler/running_jobs.h"

namespace tessera::server {

// What one group of workers does next. Jobs that it holds and that are in no micro-batch wait.
struct Plan {
  struct Admission {
    JobId job = 0;
    absl::Duration waited;  // Since it was submitted, or its group went down.
  };

  int group = 0;
  std::vector<JobId> removals;
  std::vector<Admission> admissions;
  std::vector<std::vector<JobId>> micro_batches;
};

// Why a group went down, as far as that says anything about its jobs.
enum class Fault : uint8_t {
  kOutOfMemory,
  kError,        // A worker said what was wrong.
  kUnexplained,  // A worker died or fell silent, which may have come from outside.
};

// Decides which jobs run where and together: events and the time in, plans out. It does no I/O,
// reads no clock and is not thread-safe. docs/operations.md describes the policy.
class Scheduler {
 public:
  struct Options {
    int groups = 1;
    int stages = 1;         // Of each group's pipeline.
    int micro_batches = 1;  // In a plan, to keep the pipeline full.
    int max_batch = 4;      // Jobs in a micro-batch.
  };

  // How often a job that is replayed alone may see an unexplained fault before it is blamed.
  static constexpr int kUnexplainedFaults = 2;

  explicit Scheduler(const Options& options);

  // Requests come with rising numbers, and their jobs do not overlap.
  void Submit(JobId request, Demand demand, absl::Time now);
  // No more jobs of a paused request start.
  void SetPaused(JobId request, bool paused);
  // Forgets a request and its jobs, finished or not.
  void Remove(JobId request);

  // The workers have the last word on how many steps a job takes.
  void OnProgress(JobId job, int completed_steps, int total_steps);
  // Until then a job stays with its group, to be replayed should that go down.
  void OnDelivered(JobId job);

  void OnGroupUp(int group);
  // The jobs that the group had started will be replayed: each alone, unless this is the first
  // fault that it has seen and is unexplained. Returns the request of a job that is to blame, for
  // the caller to remove.
  std::optional<JobId> OnGroupDown(int group, Fault fault, absl::Time now);
  // Every rank has finished the group's oldest outstanding plan. See MemoryModel for the shares.
  void OnPlanDone(int group, double memory_share, double held_memory_share = 0);

  // The plans to send now, in order. Call it after each event.
  std::vector<Plan> TakePlans(absl::Time now);

  // The requests that wait for a seat, the next one first.
  std::vector<JobId> WaitingRequests() const;
  // In jobs. Those of a paused request are neither.
  int queued() const { return unseated_ + static_cast<int>(displaced_.size()); }
  int running() const { return static_cast<int>(jobs_.size() - displaced_.size()); }

 private:
  static constexpr int kNoGroup = -1;

  struct Request {
    Demand demand;
    absl::Time arrival;
    int seated = 0;  // How many of its jobs have left the queue.
    std::optional<FairQueue::Ticket> ticket;
  };

  // One that has left the queue.
  struct Job {
    JobId request = 0;
    absl::Time waiting_since;
    int group = kNoGroup;
    bool finished = false;
    bool is_replay = false;
    bool alone = false;
    int faults_alone = 0;
  };

  // A plan that is not done.
  struct Outstanding {
    double load;
    double ending_cost;  // See MemoryModel::Record.
  };

  struct Group {
    RunningJobs running;
    MemoryModel memory;
    bool up = false;
    std::deque<Outstanding> outstanding;
    std::vector<JobId> removals;
  };

  RunningJobs NoJobs() const;
  FairQueue& QueueOf(const Request& request);
  void Enqueue(JobId id, Request& request);
  void Dequeue(Request& request);
  void Forget(JobId job);

  // `open` holds the groups that may take jobs. One that must drain to make room leaves it.
  void SeatJobs(absl::Time now);
  void SeatFrom(int priority, std::set<int>& open, absl::Time now);
  bool TrySeat(JobId id, Job job, std::set<int>& open);

  Options options_;
  std::map<JobId, Request> requests_;
  std::array<FairQueue, kPriorities> queues_;
  std::array<absl::Time, kPriorities> last_seated_;
  int unseated_ = 0;  // The jobs that the tickets in the queues stand for.
  std::map<JobId, Job> jobs_;
  std::set<JobId> displaced_;  // Jobs whose group went down. They go before the queues.
  std::vector<Group> groups_;
};

}  // namespace tessera::server
