#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include <absl/time/time.h>

#include "common/base/fair_share.h"
#include "server/scheduler/fair_queue.h"
#include "server/scheduler/lane.h"
#include "server/scheduler/model_times.h"
#include "server/scheduler/regrouping.h"

namespace tessera::server {

// What one team of workers does next. Jobs that it holds and that are in no micro-batch wait.
struct Plan {
  struct Admission {
    JobId job = 0;
    absl::Duration waited;  // Since it was submitted, or its group went down.
  };

  // All of the job's earlier plans have been reported.
  struct Move {
    JobId job = 0;
    int from_team = 0;
  };

  int group = 0;
  int team = 0;
  ModelId model = 0;  // Of the micro-batches.
  std::vector<JobId> removals;
  std::vector<Move> moves;
  std::vector<Admission> admissions;
  std::vector<std::vector<JobId>> micro_batches;
};

// Every rank of the team has finished its oldest outstanding plan.
struct PlanReport {
  int team = 0;
  // See MemoryModel.
  double memory_share = 0;
  double held_memory_share = 0;
  double step_seconds = 0;
  double admission_seconds = 0;  // With the moves.
  double swap_seconds = 0;
  std::vector<ModelId> resident_models;  // On all of the team's ranks.
};

// Why a group went down, as far as that says anything about its jobs.
enum class Fault : uint8_t {
  kOutOfMemory,
  kError,        // A worker said what was wrong.
  kUnexplained,  // A worker died or fell silent, which may have come from outside.
};

// Decides which jobs run where and together: events and the time in, plans out. It does no I/O,
// reads no clock and is not thread-safe. docs/operations.md and docs/parallelism.md
// describe the policy. No event's work grows faster than the logarithm of the queue.
class Scheduler {
 public:
  struct Options {
    int groups = 1;
    int stages = 1;         // Of each group's pipeline.
    int micro_batches = 1;  // In a plan, to keep the pipeline full.
    int max_batch = 4;      // Jobs in a micro-batch.
    int max_queue = 4096;   // Jobs of one priority.
    bool has_several_keys = false;
    std::vector<Team> teams;  // TeamsOf, if the groups are elastic.
    bool measures_steps = true;
  };

  // How often a job that runs alone as a suspect may see an unexplained fault before it is blamed.
  static constexpr int kUnexplainedFaults = 2;

  explicit Scheduler(const Options& options);

  // Before the model's first request. A repeat is ignored.
  void AddModel(ModelId model, const std::vector<StepTime>& projected, bool is_text = false);
  // Once no request has it.
  void RemoveModel(ModelId model);
  // Whether the group may be given more jobs of it. One that has just come up takes only model 0's.
  void SetModelReady(int group, ModelId model, bool ready);
  // Also while the workers have yet to be told of one's removal, or to report a step of one.
  bool HasJobsOf(int group, ModelId model) const;

  // The places in a priority's queue, by API key. Submit does not check them.
  const FairShare& places(Priority priority) const { return places_[static_cast<int>(priority)]; }
  // Requests come with rising numbers, and their jobs do not overlap.
  void Submit(JobId request, SchedulingInfo scheduling, absl::Time now);
  // No more jobs of a paused request start.
  void SetPaused(JobId request, bool paused);
  // Forgets a request and its jobs, finished or not.
  void Remove(JobId request);

  // The workers have the last word on how many steps a job takes.
  void OnProgress(JobId job, int completed_steps, int total_steps);
  // Until then a job stays with its group, to be replayed should that go down.
  void OnDelivered(JobId job);

  void OnGroupUp(int group);
  // The jobs that the group had started will be replayed, and the suspects among them each alone:
  // after an error all, after running out of memory the largest, and any that has seen a fault
  // before. Returns the request of a job that is to blame, for the caller to remove.
  std::optional<JobId> OnGroupDown(int group, Fault fault, absl::Time now);
  // Pass on the report's progress and refusals before the next TakePlans.
  void OnPlanDone(int group, const PlanReport& report, absl::Time now);

  // The plans to send now, in order. Call it after each event.
  std::vector<Plan> TakePlans(absl::Time now);

  // The requests that wait for a slot, the next one first. Its work grows with what it returns.
  std::vector<JobId> WaitingRequests(size_t most = std::numeric_limits<size_t>::max()) const;
  // From 1, or 0 if it does not wait. One that is far back counts as the last of its priority.
  int PositionOf(JobId request) const;
  // In jobs. Those of a paused request are neither.
  int queued() const;
  int running() const {
    return static_cast<int>(jobs_.size() - displaced_.size() - suspects_.size());
  }
  // The queued jobs of each API key whose number may have changed since the last call.
  std::map<std::string, int> TakeQueuedByKey();

 private:
  static constexpr int kNoLane = -1;
  // How many requests that find no slot are passed over in search of one that does.
  static constexpr size_t kLookAhead = 64;

  struct Request {
    SchedulingInfo scheduling;
    absl::Time arrival;
    int assigned = 0;  // How many of its jobs have left the queue.
    std::optional<FairQueue::Ticket> ticket;
    int suspects = 0;          // Its jobs that must run alone. Its others wait for the verdict.
    bool has_yielded = false;  // Since a job of it last got a slot.
  };

  // One that has left the queue.
  struct Job {
    JobId request = 0;
    absl::Time waiting_since;
    int lane = kNoLane;
    bool finished = false;
    bool is_replay = false;
    bool alone = false;  // It is a suspect.
    int faults_alone = 0;
    bool needs_team = false;  // No single rank can run it.

    bool takes_group() const { return alone || needs_team; }
  };

  // A plan that is not done.
  struct Outstanding {
    int lane = kNoLane;  // None if it only removes jobs.
    ModelId model = 0;
    bool changes_model = false;
    std::vector<JobId> jobs;
    int entries = 0;  // Its admissions and moves.
    // Of its batch. 0 if the time will say nothing of other steps of that cost.
    double timed_cost = 0;
    double load = 0;
    double ending_cost = 0;  // See MemoryModel::Record.
    double largest_cost = 0;
  };

  struct Group {
    bool up = false;
    std::set<ModelId> ready;
    // By team, with no empty entries.
    std::map<int, std::deque<Outstanding>> outstanding;
    std::map<int, std::vector<JobId>> removals;
    std::set<ModelId> models_of_removals;
    int plans_until_regrouping = 0;  // 0 whenever a job comes or goes.
  };

  // One pass over the waiting jobs, the most urgent first. It tries each of them once.
  struct Round {
    std::set<int> open;  // The lanes that may take jobs.
    // A reservation binds only the jobs that come after its holder.
    std::set<int> reserved;
    bool has_yielded = false;
    absl::Time now;
    std::map<int, Regrouping> ranks;  // By elastic group, until that gets another job.
  };

  struct Choice {
    int lane = 0;
    std::optional<int> job_class;  // None if the job must wait there for room.
  };

  enum class Assignment : uint8_t { kNone, kInTurn, kBackfilled };

  // Lanes are numbered through all groups.
  bool is_elastic() const { return !options_.teams.empty(); }
  int GroupOf(int lane) const { return lane / teams_[0].size; }
  int MemberOf(int lane) const { return lane % teams_[0].size; }
  std::span<Lane> LanesOf(int group, int team = 0) {
    return std::span(lanes_).subspan(group * teams_[0].size + teams_[team].first,
                                     teams_[team].size);
  }
  std::span<const Lane> LanesOf(int group, int team = 0) const {
    return std::span(lanes_).subspan(group * teams_[0].size + teams_[team].first,
                                     teams_[team].size);
  }
  Regrouping RegroupingOf(int group, absl::Time now) const {
    return {LanesOf(group), teams_, models_, now};
  }

  Lane NewLane() const;
  FairQueue& QueueOf(const Request& request);
  void CountQueued(const SchedulingInfo& scheduling, int change);
  void Enqueue(JobId id, Request& request);
  void Dequeue(Request& request);
  void Forget(JobId job);
  // The memory cost below which a job is no suspect.
  double RecordExhaustion(int group);

  // In planning.cc.
  void Regroup(int group, absl::Time now);
  bool HasCredit(int group, int team) const;
  // The lane's next plan, unless it must wait.
  std::optional<Plan> NextPlan(int lane, absl::Time now) const;
  // Notes what a plan will hold, and adds its removals, moves and admissions.
  const Outstanding& Issue(Plan& plan, int lane, absl::Time now);

  // In slot_assignment.cc.
  void AssignSlots(absl::Time now);
  Round NewRound(absl::Time now) const;
  void AssignDisplaced(Round& round);
  void AssignFrom(int priority, Round& round, absl::Time now);
  Assignment TryAssignNextOf(JobId id, Round& round);
  bool IsEmpty(int group) const;
  // One that takes the whole group.
  bool HasExclusiveJob(int group) const;
  std::optional<Choice> ChooseLane(JobId id, const Job& job, Round& round) const;
  // The work that may start on a lane ahead of a job that waits for it. See Reservation.
  double AllowanceOf(const Job& job, const Lane& lane) const;
  // Gives the job a slot, or else reserves the lanes that it is to wait for, if there are any.
  Assignment TryAssign(JobId id, Job job, Round& round);

  Options options_;
  std::vector<Team> teams_;  // Of lanes. The first is all of a group's.
  std::map<ModelId, ModelTimes> models_;
  std::map<JobId, Request> requests_;
  std::array<FairQueue, kPriorities> queues_;
  std::array<absl::Time, kPriorities> last_assigned_;
  std::vector<FairShare> places_;  // By priority.
  std::set<std::string> changed_keys_;
  std::map<JobId, Job> jobs_;
  // Jobs whose group went down: the innocent and the suspects. Both are tried before the queues.
  std::set<JobId> displaced_;
  std::set<JobId> suspects_;
  // Memory ran out with a job of this memory cost, and none as large has been delivered since. One
  // that is no smaller is a suspect from its start.
  double suspect_cost_ = std::numeric_limits<double>::infinity();
  std::vector<Group> groups_;
  std::vector<Lane> lanes_;
};

}  // namespace tessera::server
