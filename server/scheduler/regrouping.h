#pragma once

#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <absl/time/time.h>

#include "server/scheduler/lane.h"
#include "server/scheduler/model_times.h"

namespace tessera::server {

// Shares out the ranks of an elastic group, as its lanes are now. A lane takes the quickest team
// that the others leave it, so which lanes have jobs decides how the group is cut.
class Regrouping {
 public:
  using Jobs = std::vector<const RunningJobs::Job*>;

  struct Transfer {
    JobId job = 0;
    int to = 0;
    int job_class = 0;
  };

  // Keeps references. Lanes are counted within the group.
  Regrouping(std::span<const Lane> lanes, const std::vector<Team>& teams,
             const std::map<ModelId, ModelTimes>& models, absl::Time now);

  // The size of the widest team around the lane that no other lane's jobs need; 0 if a job that
  // cannot move has even its own rank.
  int FreeRanks(int lane) const { return FreeRanks(lane, claims_); }
  bool IsLent(int lane) const { return claims_[lane] != kUnclaimed && claims_[lane] != lane; }

  // Whether the next of so many waiting jobs of its priority had better wait for an ordinary slot.
  // Past a lean batch for each rank, one more slows the older jobs for little throughput. That is
  // worth it only for a long queue, or for jobs that came at about the same time as those. Later
  // jobs never keep one waiting.
  bool HasEnough(const SchedulingInfo& next, absl::Time arrival, int waiting, int max_batch) const;

  // The free team that would finish that batch of the lane's soonest, with its moves and any swap.
  std::optional<int> ChooseTeam(int lane, const Jobs& batch) const;

  // The change of one job's lane that most lowers the sum of the jobs' cubed slowdowns, if any is
  // worth its moves. A slowdown is a projected latency over that on one idle rank, so ranks go to
  // the jobs that have waited longest for their size, and to higher priorities.
  std::optional<Transfer> BestTransfer();

 private:
  static constexpr int kUnclaimed = -1;

  struct Pace {
    double step_seconds = 0;
    TeamShape shape;
  };

  int FreeRanks(int lane, const std::vector<int>& claims) const;
  double StepSeconds(const Jobs& batch, TeamShape shape) const;
  // On the quickest team of at most so many ranks.
  Pace PaceOf(const Jobs& batch, int ranks);
  // The sum for a lane with those jobs.
  double Badness(int lane, Jobs jobs, int ranks);
  // What the group's sum would change by.
  double ChangeBy(const RunningJobs::Job* job, int from, int to,
                  const std::vector<double>& badness);

  std::span<const Lane> lanes_;
  const std::vector<Team>& teams_;
  const std::map<ModelId, ModelTimes>& models_;
  absl::Time now_;
  int top_priority_ = 0;
  std::vector<Jobs> jobs_;   // By lane, those with steps left.
  std::vector<int> claims_;  // For each rank, the lane whose jobs need it.
  std::map<std::pair<Jobs, int>, Pace> paces_;
};

}  // namespace tessera::server
