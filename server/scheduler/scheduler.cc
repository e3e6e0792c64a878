#include "server/scheduler/scheduler.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace tessera::server {
namespace {

int64_t DivideRoundingUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace

Scheduler::Scheduler(const Options& options) : options_(options), groups_(options.groups) {}

void Scheduler::Submit(JobId job, BatchKeys keys, absl::Time now) {
  jobs_[job] = {.keys = std::move(keys), .queued_at = now};
  queue_.push_back(job);
}

void Scheduler::OnLastStep(JobId job) {
  if (const auto entry = jobs_.find(job); entry != jobs_.end()) entry->second.finished = true;
}

void Scheduler::Remove(JobId job) {
  const auto removed = jobs_.extract(job);
  if (removed.empty()) return;
  const Job& state = removed.mapped();
  if (state.group == kQueued) {
    queue_.remove(job);
    return;
  }
  Group& group = groups_[state.group];
  std::erase(group.jobs, job);
  if (state.planned_steps > 0 && !state.finished) group.removals.push_back(job);
}

void Scheduler::OnGroupUp(int group) { groups_[group].up = true; }

std::vector<JobId> Scheduler::OnGroupDown(int group, absl::Time now) {
  std::vector<JobId> blamed;
  const auto queue_front = queue_.begin();
  for (const JobId id : std::exchange(groups_[group], {}).jobs) {
    Job& job = jobs_.at(id);
    const bool had_started = job.planned_steps > 0;
    if (had_started && job.runs_alone) {
      blamed.push_back(id);
      jobs_.erase(id);
      continue;
    }
    job = {.keys = job.keys,
           .queued_at = had_started ? now : job.queued_at,
           .runs_alone = job.runs_alone || had_started};
    queue_.insert(queue_front, id);
  }
  return blamed;
}

void Scheduler::OnPlanDone(int group) { --groups_[group].outstanding_plans; }

std::vector<Plan> Scheduler::TakePlans(absl::Time now) {
  AssignQueuedJobs();
  // A plan for each stage to work on, and one waiting, so that no device idles for a round trip.
  const int window = options_.stages + 1;
  std::vector<Plan> plans;
  for (int index = 0; index < options_.groups; ++index) {
    Group& group = groups_[index];
    const std::vector<JobId> stepping = Stepping(group);
    while (group.outstanding_plans < window && !(stepping.empty() && group.removals.empty())) {
      Plan plan = {.group = index,
                   .removals = std::exchange(group.removals, {}),
                   .micro_batches = FormMicroBatches(stepping)};
      for (const JobId id : stepping) {
        Job& job = jobs_.at(id);
        if (job.planned_steps++ == 0) plan.admissions.push_back({id, now - job.queued_at});
      }
      plans.push_back(std::move(plan));
      ++group.outstanding_plans;
    }
  }
  return plans;
}

std::vector<JobId> Scheduler::Stepping(const Group& group) const {
  std::vector<JobId> jobs = group.jobs;
  std::erase_if(jobs, [&](JobId job) { return jobs_.at(job).finished; });
  return jobs;
}

bool Scheduler::HasRoom(const Group& group, const Job& job) const {
  if (!group.up) return false;
  if (group.jobs.empty()) return true;
  return !job.runs_alone && !jobs_.at(group.jobs.front()).runs_alone &&
         std::ssize(Stepping(group)) < int64_t{options_.max_batch} * options_.micro_batches;
}

void Scheduler::AssignQueuedJobs() {
  for (; !queue_.empty(); queue_.pop_front()) {
    Job& job = jobs_.at(queue_.front());
    for (int index = 0; index < options_.groups; ++index) {
      if (!HasRoom(groups_[index], job)) continue;
      if (job.group == kQueued || groups_[index].jobs.size() < groups_[job.group].jobs.size()) {
        job.group = index;
      }
    }
    if (job.group == kQueued) return;
    groups_[job.group].jobs.push_back(queue_.front());
  }
}

std::vector<std::vector<JobId>> Scheduler::FormMicroBatches(const std::vector<JobId>& jobs) const {
  std::map<std::string, std::vector<JobId>> by_key;
  for (const JobId id : jobs) {
    const Job& job = jobs_.at(id);
    by_key[job.keys(job.planned_steps)].push_back(id);
  }
  // As large as they can be while there are enough of them. HasRoom keeps this within max_batch.
  const int64_t largest = DivideRoundingUp(std::ssize(jobs), options_.micro_batches);
  std::vector<std::vector<JobId>> batches;
  for (const auto& [key, alike] : by_key) {
    const int64_t size = std::ssize(alike);
    const int64_t count = DivideRoundingUp(size, largest);
    for (int64_t i = 0; i < count; ++i) {
      batches.emplace_back(alike.begin() + size * i / count,
                           alike.begin() + size * (i + 1) / count);
    }
  }
  return batches;
}

}  // namespace tessera::server
