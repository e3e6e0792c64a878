#include "server/scheduler/scheduler.h"

#include <algorithm>
#include <utility>

namespace tessera::server {

Scheduler::Scheduler(const Options& options)
    : options_(options),
      places_(kPriorities, FairShare(options.max_queue, options.has_several_keys)),
      groups_(options.groups, {.running = NoJobs()}) {
  last_assigned_.fill(absl::InfinitePast());
}

RunningJobs Scheduler::NoJobs() const {
  return RunningJobs({options_.micro_batches, options_.max_batch});
}

void Scheduler::Submit(JobId request, SchedulingInfo scheduling, absl::Time now) {
  Enqueue(request, requests_[request] = {.scheduling = std::move(scheduling), .arrival = now});
}

void Scheduler::SetPaused(JobId request, bool paused) {
  Request& state = requests_.at(request);
  paused ? Dequeue(state) : Enqueue(request, state);
}

void Scheduler::Remove(JobId request) {
  Request& state = requests_.at(request);
  Dequeue(state);
  for (int i = 0; i < state.assigned; ++i) Forget(request + i);
  requests_.erase(request);
}

FairQueue& Scheduler::QueueOf(const Request& request) {
  return queues_[static_cast<int>(request.scheduling.priority)];
}

void Scheduler::CountQueued(const SchedulingInfo& scheduling, int change) {
  places_[static_cast<int>(scheduling.priority)].Add(scheduling.api_key, change);
  changed_keys_.insert(scheduling.api_key);
}

void Scheduler::Enqueue(JobId id, Request& request) {
  if (request.ticket || request.assigned == request.scheduling.count) return;
  request.ticket =
      QueueOf(request).Push(request.scheduling.api_key, id, request.scheduling.job_work());
  CountQueued(request.scheduling, request.scheduling.count - request.assigned);
}

void Scheduler::Dequeue(Request& request) {
  if (!request.ticket) return;
  QueueOf(request).Erase(request.scheduling.api_key, *request.ticket);
  request.ticket.reset();
  CountQueued(request.scheduling, request.assigned - request.scheduling.count);
}

void Scheduler::Forget(JobId job) {
  const auto forgotten = jobs_.extract(job);
  if (forgotten.empty()) return;
  const Job& state = forgotten.mapped();
  Request& request = requests_.at(state.request);
  if (state.alone) --request.suspects;
  if (displaced_.erase(job) + suspects_.erase(job) > 0) return CountQueued(request.scheduling, -1);
  Group& group = groups_[state.group];
  if (group.running.jobs().at(job).planned_steps > 0 && !state.finished) {
    group.removals.push_back(job);
  }
  group.running.Erase(job);
  if (group.reservation) group.reservation->Forget(job);
}

void Scheduler::OnProgress(JobId job, int completed_steps, int total_steps) {
  Job& state = jobs_.at(job);
  state.finished = completed_steps == total_steps;
  groups_[state.group].running.SetSteps(job, total_steps);
}

void Scheduler::OnDelivered(JobId job) {
  const auto state = jobs_.find(job);
  if (state == jobs_.end()) return;
  if (requests_.at(state->second.request).scheduling.memory_cost() >= suspect_cost_) {
    suspect_cost_ = std::numeric_limits<double>::infinity();
  }
  Forget(job);
}

void Scheduler::OnGroupUp(int group) { groups_[group].up = groups_[group].has_just_started = true; }

std::optional<JobId> Scheduler::OnGroupDown(int group, Fault fault, absl::Time now) {
  Group& fallen = groups_[group];
  double least_suspect = 0;  // In memory cost.
  if (fault == Fault::kOutOfMemory && !fallen.outstanding.empty()) {
    fallen.memory.RecordExhaustion(
        std::ranges::max(fallen.outstanding, {}, &Outstanding::load).load);
    least_suspect =
        std::ranges::max(fallen.outstanding, {}, &Outstanding::largest_cost).largest_cost;
    if (least_suspect > 0) suspect_cost_ = std::min(suspect_cost_, least_suspect);
  }
  std::optional<JobId> blamed;
  for (const auto& [id, assigned] : fallen.running.jobs()) {
    Job& job = jobs_.at(id);
    job.group = kNoGroup;
    job.finished = false;
    const double cost = assigned.scheduling->memory_cost();
    bool is_suspect = cost >= suspect_cost_;
    if (assigned.planned_steps > 0) {
      job.waiting_since = now;
      const bool is_explained = fault != Fault::kUnexplained;
      if (job.alone && (is_explained || ++job.faults_alone == kUnexplainedFaults))
        blamed = job.request;
      if (std::exchange(job.is_replay, true) || (is_explained && cost >= least_suspect))
        is_suspect = true;
    }
    if (is_suspect && !std::exchange(job.alone, true)) ++requests_.at(job.request).suspects;
    (job.alone ? suspects_ : displaced_).insert(id);
    CountQueued(*assigned.scheduling, 1);
  }
  fallen.memory.SetHeld(0);
  fallen = {.running = NoJobs(), .memory = fallen.memory};
  return blamed;
}

void Scheduler::OnPlanDone(int group, double memory_share, double held_memory_share) {
  Group& state = groups_[group];
  state.memory.SetHeld(held_memory_share);
  state.memory.Record(state.outstanding.front().load, memory_share,
                      state.outstanding.front().ending_cost);
  state.outstanding.pop_front();
}

std::vector<Plan> Scheduler::TakePlans(absl::Time now) {
  // A plan for each stage to work on, and one waiting, so that no device idles for a round trip.
  const int window = options_.stages + 1;
  std::vector<Plan> plans;
  AssignSlots(now);
  for (int index = 0; index < options_.groups; ++index) {
    Group& group = groups_[index];
    while (std::ssize(group.outstanding) < window) {
      Plan plan = {.group = index,
                   .removals = std::exchange(group.removals, {}),
                   .micro_batches = group.running.TakeTurn()};
      if (plan.removals.empty() && plan.micro_batches.empty()) break;
      const bool frees_a_slot = Issue(plan, now).ending_cost > 0;
      plans.push_back(std::move(plan));
      if (frees_a_slot) AssignSlots(now);
    }
  }
  return plans;
}

const Scheduler::Outstanding& Scheduler::Issue(Plan& plan, absl::Time now) {
  Group& group = groups_[plan.group];
  Outstanding& outstanding = group.outstanding.emplace_back(Outstanding());
  const auto hold = [&](const RunningJobs::Job& job) {
    outstanding.load += job.scheduling->memory_cost();
    outstanding.largest_cost = std::max(outstanding.largest_cost, job.scheduling->memory_cost());
  };
  for (const auto& [id, job] : group.running.jobs()) {
    if (job.planned_steps > 0 && job.steps_left() > 0) hold(job);
  }
  for (const std::vector<JobId>& batch : plan.micro_batches) {
    for (const JobId id : batch) {
      const RunningJobs::Job& job = group.running.jobs().at(id);
      if (job.planned_steps == 1) plan.admissions.push_back({id, now - jobs_.at(id).waiting_since});
      if (group.reservation) group.reservation->RecordStep(id, job.scheduling->step_cost);
      if (job.steps_left() > 0) continue;
      hold(job);
      outstanding.ending_cost = std::max(outstanding.ending_cost, job.scheduling->memory_cost());
    }
  }
  return outstanding;
}

std::vector<JobId> Scheduler::WaitingRequests(size_t most) const {
  std::vector<JobId> waiting;
  for (int priority = kPriorities - 1; priority >= 0; --priority) {
    const std::vector<JobId> front = queues_[priority].Front(most - waiting.size());
    waiting.insert(waiting.end(), front.begin(), front.end());
  }
  return waiting;
}

int Scheduler::PositionOf(JobId request) const {
  const Request& state = requests_.at(request);
  if (!state.ticket) return 0;
  const int own = static_cast<int>(state.scheduling.priority);
  const std::vector<JobId> front = queues_[own].Front(kLookAhead);
  const auto place = std::ranges::find(front, request);
  size_t position = place == front.end() ? queues_[own].size() : place - front.begin() + 1;
  for (int higher = own + 1; higher < kPriorities; ++higher) position += queues_[higher].size();
  return static_cast<int>(position);
}

int Scheduler::queued() const {
  int64_t jobs = 0;
  for (const FairShare& places : places_) jobs += places.total();
  return static_cast<int>(jobs);
}

std::map<std::string, int> Scheduler::TakeQueuedByKey() {
  std::map<std::string, int> jobs;
  for (const std::string& key : std::exchange(changed_keys_, {})) {
    for (const FairShare& places : places_) jobs[key] += static_cast<int>(places.held(key));
  }
  return jobs;
}

}  // namespace tessera::server
