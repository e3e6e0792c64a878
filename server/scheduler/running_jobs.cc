#include "server/scheduler/running_jobs.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <utility>

#include <absl/strings/str_cat.h>

namespace tessera::server {
namespace {

double ClockTime(double cost, int job_class) { return cost / std::pow(4, job_class); }

bool IsUnfinishedOf(const RunningJobs::Job& job, ModelId model) {
  return job.steps_left() > 0 && job.scheduling->model == model;
}

// A batch runs on one team, and such jobs cannot follow it to another.
std::string KeyOfNextStep(const RunningJobs::Job& job, bool has_teams) {
  std::string key = job.scheduling->keys(job.planned_steps);
  if (!has_teams || job.scheduling->can_move) return key;
  return absl::StrCat(job.has_started() ? job.team : -1, "@", key);
}

}  // namespace

std::optional<int> RunningJobs::ClassFor(const SchedulingInfo& scheduling, double swap_cost,
                                         bool is_full) const {
  const int slots = shape_.max_batch * shape_.micro_batches;
  const int ordinary = OrdinaryClass(scheduling.priority);
  int in_ordinary = 0;
  int in_short = 0;
  double until_a_slot = std::numeric_limits<double>::infinity();
  double until_empty = 0;
  bool must_drain = false;
  for (const auto& [id, job] : jobs_) {
    if (job.steps_left() == 0) continue;
    if (job.job_class == ordinary + 1) ++in_short;
    if (job.job_class != ordinary) continue;
    ++in_ordinary;
    until_a_slot = std::min(until_a_slot, job.work_left());
    until_empty += job.work_left();
    must_drain = must_drain || job.scheduling->model != scheduling.model;
  }
  const bool has_slot = in_ordinary < slots && !is_full;
  if (has_slot && !must_drain) return ordinary;
  if (in_ordinary == 0) return std::nullopt;
  // A short job of another model costs a swap each way.
  const bool is_short =
      2 * (scheduling.job_work() + 2 * swap_cost) <= (must_drain ? until_empty : until_a_slot);
  if (is_short && in_short < slots && !HasOtherModel(ordinary + 1, scheduling.model))
    return ordinary + 1;
  return has_slot ? std::optional(ordinary) : std::nullopt;
}

bool RunningJobs::HasOtherModel(int job_class, ModelId model) const {
  return std::ranges::any_of(jobs_, [&](const auto& entry) {
    const Job& job = entry.second;
    return job.steps_left() > 0 && job.job_class == job_class && job.scheduling->model != model;
  });
}

void RunningJobs::Add(JobId id, Job job, int job_class) {
  job.job_class = job_class;
  job.due = clock_ + ClockTime(job.scheduling->step_cost, job_class);
  jobs_[id] = std::move(job);
}

RunningJobs::Turn RunningJobs::NextTurn(const std::function<bool(const Job&)>& may_run) const {
  std::vector<JobId> waiting;
  for (const auto& [id, job] : jobs_) {
    if (job.steps_left() > 0 && may_run(job)) waiting.push_back(id);
  }
  if (waiting.empty()) return {};
  std::stable_sort(waiting.begin(), waiting.end(),
                   [&](JobId a, JobId b) { return jobs_.at(a).due < jobs_.at(b).due; });
  const Job& first = jobs_.at(waiting[0]);
  std::erase_if(waiting, [&](JobId id) {
    const Job& job = jobs_.at(id);
    return job.job_class != first.job_class || job.scheduling->model != first.scheduling->model;
  });

  // As large as they can be while there are enough of them to fill the pipeline.
  const int64_t largest = std::min<int64_t>(
      shape_.max_batch, (std::ssize(waiting) + shape_.micro_batches - 1) / shape_.micro_batches);
  Turn batches;
  std::map<std::string, size_t> open_batch;  // By key.
  for (const JobId id : waiting) {
    const std::string key = KeyOfNextStep(jobs_.at(id), shape_.has_teams);
    if (const auto open = open_batch.find(key);
        open != open_batch.end() && std::ssize(batches[open->second]) < largest) {
      batches[open->second].push_back(id);
    } else if (std::ssize(batches) < shape_.micro_batches) {
      open_batch[key] = batches.size();
      batches.push_back({id});
    }
  }
  // A batch in the same order as in its last step needs no copy of its stale activations.
  for (std::vector<JobId>& batch : batches) std::sort(batch.begin(), batch.end());
  return batches;
}

void RunningJobs::Take(const Turn& turn, int team) {
  double earliest = std::numeric_limits<double>::infinity();
  for (const JobId id : turn.at(0)) earliest = std::min(earliest, jobs_.at(id).due);
  clock_ = std::max(clock_, earliest);
  for (const std::vector<JobId>& batch : turn) {
    double cost = 0;
    for (const JobId id : batch) cost += jobs_.at(id).scheduling->step_cost;
    for (const JobId id : batch) {
      Job& job = jobs_.at(id);
      ++job.planned_steps;
      ++job.unreported_steps;
      job.team = team;
      job.due = clock_ + ClockTime(cost, job.job_class);
    }
  }
}

int RunningJobs::unfinished() const {
  return static_cast<int>(std::ranges::count_if(
      jobs_, [](const auto& entry) { return entry.second.steps_left() > 0; }));
}

double RunningJobs::load(ModelId model) const {
  double sum = 0;
  for (const auto& [id, job] : jobs_)
    sum += IsUnfinishedOf(job, model) ? job.scheduling->memory_cost() : 0;
  return sum;
}

double RunningJobs::largest_cost(ModelId model) const {
  double most = 0;
  for (const auto& [id, job] : jobs_)
    most = std::max(most, IsUnfinishedOf(job, model) ? job.scheduling->memory_cost() : 0);
  return most;
}

int RunningJobs::top_class(ModelId model) const {
  int top = -1;
  for (const auto& [id, job] : jobs_)
    top = std::max(top, IsUnfinishedOf(job, model) ? job.job_class : -1);
  return top;
}

double RunningJobs::work_left() const {
  double sum = 0;
  for (const auto& [id, job] : jobs_) sum += job.work_left();
  return sum;
}

}  // namespace tessera::server
