#include "server/scheduler/running_jobs.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <utility>

namespace tessera::server {
namespace {

double ClockTime(double cost, int lane) { return cost / std::pow(4, lane); }

}  // namespace

std::optional<int> RunningJobs::LaneFor(const Demand& demand) const {
  const int seats = shape_.max_batch * shape_.micro_batches;
  const int ordinary = OrdinaryLane(demand.priority);
  int in_ordinary = 0;
  int in_express = 0;
  double until_a_seat = std::numeric_limits<double>::infinity();
  for (const auto& [id, job] : jobs_) {
    if (job.steps_left() == 0) continue;
    if (job.lane == ordinary + 1) ++in_express;
    if (job.lane != ordinary) continue;
    ++in_ordinary;
    until_a_seat = std::min(until_a_seat, job.steps_left() * job.demand->step_cost);
  }
  if (in_ordinary < seats) return ordinary;
  if (in_express < seats && 2 * demand.job_work() <= until_a_seat) return ordinary + 1;
  return std::nullopt;
}

void RunningJobs::Add(JobId id, const Demand& demand, int lane) {
  jobs_[id] = {.demand = &demand,
               .lane = lane,
               .steps = demand.steps,
               .due = clock_ + ClockTime(demand.step_cost, lane)};
}

std::vector<std::vector<JobId>> RunningJobs::TakeTurn() {
  std::vector<JobId> waiting;
  for (const auto& [id, job] : jobs_) {
    if (job.steps_left() > 0) waiting.push_back(id);
  }
  if (waiting.empty()) return {};
  std::stable_sort(waiting.begin(), waiting.end(),
                   [&](JobId a, JobId b) { return jobs_.at(a).due < jobs_.at(b).due; });
  const int lane = jobs_.at(waiting[0]).lane;
  clock_ = std::max(clock_, jobs_.at(waiting[0]).due);
  std::erase_if(waiting, [&](JobId id) { return jobs_.at(id).lane != lane; });

  // As large as they can be while there are enough of them to fill the pipeline.
  const int64_t largest = std::min<int64_t>(
      shape_.max_batch, (std::ssize(waiting) + shape_.micro_batches - 1) / shape_.micro_batches);
  std::vector<std::vector<JobId>> batches;
  std::map<std::string, size_t> open_batch;  // By key.
  for (const JobId id : waiting) {
    const Job& job = jobs_.at(id);
    const std::string key = job.demand->keys(job.planned_steps);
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
    for (const JobId id : batch) cost += jobs_.at(id).demand->step_cost;
    for (const JobId id : batch) {
      Job& job = jobs_.at(id);
      ++job.planned_steps;
      job.due = clock_ + ClockTime(cost, lane);
    }
  }
  return batches;
}

double RunningJobs::load() const {
  double sum = 0;
  for (const auto& [id, job] : jobs_) sum += job.steps_left() > 0 ? job.demand->memory_cost() : 0;
  return sum;
}

double RunningJobs::largest_cost() const {
  double most = 0;
  for (const auto& [id, job] : jobs_)
    most = std::max(most, job.steps_left() > 0 ? job.demand->memory_cost() : 0);
  return most;
}

double RunningJobs::work_left() const {
  double sum = 0;
  for (const auto& [id, job] : jobs_) sum += job.steps_left() * job.demand->step_cost;
  return sum;
}

}  // namespace tessera::server
