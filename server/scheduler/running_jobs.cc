#include "server/scheduler/running_jobs.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <utility>

namespace tessera::server {
namespace {

double ClockTime(double cost, int job_class) { return cost / std::pow(4, job_class); }

}  // namespace

std::optional<int> RunningJobs::ClassFor(const SchedulingInfo& scheduling) const {
  const int slots = shape_.max_batch * shape_.micro_batches;
  const int ordinary = OrdinaryClass(scheduling.priority);
  int in_ordinary = 0;
  int in_short = 0;
  double until_a_slot = std::numeric_limits<double>::infinity();
  for (const auto& [id, job] : jobs_) {
    if (job.steps_left() == 0) continue;
    if (job.job_class == ordinary + 1) ++in_short;
    if (job.job_class != ordinary) continue;
    ++in_ordinary;
    until_a_slot = std::min(until_a_slot, job.steps_left() * job.scheduling->step_cost);
  }
  if (in_ordinary < slots) return ordinary;
  if (in_short < slots && 2 * scheduling.job_work() <= until_a_slot) return ordinary + 1;
  return std::nullopt;
}

void RunningJobs::Add(JobId id, const SchedulingInfo& scheduling, int job_class) {
  jobs_[id] = {.scheduling = &scheduling,
               .job_class = job_class,
               .steps = scheduling.steps,
               .due = clock_ + ClockTime(scheduling.step_cost, job_class)};
}

std::vector<std::vector<JobId>> RunningJobs::TakeTurn() {
  std::vector<JobId> waiting;
  for (const auto& [id, job] : jobs_) {
    if (job.steps_left() > 0) waiting.push_back(id);
  }
  if (waiting.empty()) return {};
  std::stable_sort(waiting.begin(), waiting.end(),
                   [&](JobId a, JobId b) { return jobs_.at(a).due < jobs_.at(b).due; });
  const int job_class = jobs_.at(waiting[0]).job_class;
  clock_ = std::max(clock_, jobs_.at(waiting[0]).due);
  std::erase_if(waiting, [&](JobId id) { return jobs_.at(id).job_class != job_class; });

  // As large as they can be while there are enough of them to fill the pipeline.
  const int64_t largest = std::min<int64_t>(
      shape_.max_batch, (std::ssize(waiting) + shape_.micro_batches - 1) / shape_.micro_batches);
  std::vector<std::vector<JobId>> batches;
  std::map<std::string, size_t> open_batch;  // By key.
  for (const JobId id : waiting) {
    const Job& job = jobs_.at(id);
    const std::string key = job.scheduling->keys(job.planned_steps);
    if (const auto open = open_batch.find(key);
        open != open_batch.end() && std::ssize(batches[open->second]) < largest) {
      batches[open->second].push_back(id);
    } else if (std::ssize(batches) < shape_.micro_batches) {
      open_batch[key] = batches.size();
      batches.push_back({id});
    }
  }

  for (std::vector<JobId>& batch : batches) {
    // A batch in the same order as in its last step needs no copy of its stale activations.
    std::sort(batch.begin(), batch.end());
    double cost = 0;
    for (const JobId id : batch) cost += jobs_.at(id).scheduling->step_cost;
    for (const JobId id : batch) {
      Job& job = jobs_.at(id);
      ++job.planned_steps;
      job.due = clock_ + ClockTime(cost, job_class);
    }
  }
  return batches;
}

double RunningJobs::load() const {
  double sum = 0;
  for (const auto& [id, job] : jobs_)
    sum += job.steps_left() > 0 ? job.scheduling->memory_cost() : 0;
  return sum;
}

double RunningJobs::largest_cost() const {
  double most = 0;
  for (const auto& [id, job] : jobs_)
    most = std::max(most, job.steps_left() > 0 ? job.scheduling->memory_cost() : 0);
  return most;
}

double RunningJobs::work_left() const {
  double sum = 0;
  for (const auto& [id, job] : jobs_) sum += job.steps_left() * job.scheduling->step_cost;
  return sum;
}

}  // namespace tessera::server
