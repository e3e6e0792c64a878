#include "server/scheduler/scheduler.h"

#include <algorithm>
#include <utility>

namespace tessera::server {

Scheduler::Scheduler(const Options& options)
    : options_(options),
      teams_(is_elastic() ? options.teams : std::vector<Team>(1)),
      places_(kPriorities, FairShare(options.max_queue, options.has_several_keys)),
      groups_(options.groups),
      lanes_(groups_.size() * teams_[0].size, NewLane()) {
  last_assigned_.fill(absl::InfinitePast());
}

Lane Scheduler::NewLane() const {
  return {.running = RunningJobs({options_.micro_batches, options_.max_batch, is_elastic()})};
}

void Scheduler::AddModel(ModelId model, const std::vector<StepTime>& projected, bool is_text) {
  models_.try_emplace(model, projected, is_text);
}

void Scheduler::RemoveModel(ModelId model) {
  models_.erase(model);
  for (Group& group : groups_) group.ready.erase(model);
  for (Lane& lane : lanes_) lane.memory.erase(model);
}

void Scheduler::SetModelReady(int group, ModelId model, bool ready) {
  if (ready) {
    groups_[group].ready.insert(model);
  } else {
    groups_[group].ready.erase(model);
  }
}

bool Scheduler::HasJobsOf(int group, ModelId model) const {
  for (const Lane& lane : LanesOf(group)) {
    for (const auto& [id, job] : lane.running.jobs()) {
      if (job.scheduling->model == model) return true;
    }
  }
  for (const auto& [team, plans] : groups_[group].outstanding) {
    for (const Outstanding& plan : plans) {
      if (plan.lane != kNoLane && plan.model == model) return true;
    }
  }
  return groups_[group].models_of_removals.contains(model);
}

void Scheduler::Submit(JobId request, SchedulingInfo scheduling, absl::Time now) {
  const ModelTimes& times = models_.try_emplace(scheduling.model).first->second;
  scheduling.held = scheduling.memory_cost() * times.memory_weight();
  scheduling.step_cost *= times.weight();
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
  Lane& lane = lanes_[state.lane];
  const RunningJobs::Job& running = lane.running.jobs().at(job);
  if (running.has_started() && !state.finished) {
    Group& group = groups_[GroupOf(state.lane)];
    group.removals[running.team].push_back(job);
    group.models_of_removals.insert(request.scheduling.model);
  }
  groups_[GroupOf(state.lane)].plans_until_regrouping = 0;
  lane.running.Erase(job);
  if (lane.reservation) lane.reservation->Forget(job);
}

void Scheduler::OnProgress(JobId job, int completed_steps, int total_steps) {
  Job& state = jobs_.at(job);
  state.finished = completed_steps == total_steps;
  lanes_[state.lane].running.SetSteps(job, total_steps);
}

void Scheduler::OnDelivered(JobId job) {
  const auto state = jobs_.find(job);
  if (state == jobs_.end()) return;
  if (requests_.at(state->second.request).scheduling.memory_cost() >= suspect_cost_) {
    suspect_cost_ = std::numeric_limits<double>::infinity();
  }
  Forget(job);
}

void Scheduler::OnGroupUp(int group) {
  groups_[group].up = true;
  groups_[group].ready = {0};
  for (Lane& lane : LanesOf(group)) lane.has_just_started = true;
}

// Nothing says which rank ran out, so it is taken to be the one with the largest load.
double Scheduler::RecordExhaustion(int group) {
  const Outstanding* heaviest = nullptr;
  double largest_cost = 0;
  for (const auto& [team, plans] : groups_[group].outstanding) {
    for (const Outstanding& plan : plans) {
      if (heaviest == nullptr || plan.load > heaviest->load) heaviest = &plan;
      largest_cost = std::max(largest_cost, plan.largest_cost);
    }
  }
  if (largest_cost == 0) return 0;
  if (models_.contains(heaviest->model)) {
    for (Lane& lane : LanesOf(group)) lane.memory[heaviest->model].RecordExhaustion(heaviest->load);
  }
  suspect_cost_ = std::min(suspect_cost_, largest_cost);
  return largest_cost;
}

std::optional<JobId> Scheduler::OnGroupDown(int group, Fault fault, absl::Time now) {
  const double least_suspect = fault == Fault::kOutOfMemory ? RecordExhaustion(group) : 0;
  std::optional<JobId> blamed;
  for (Lane& lane : LanesOf(group)) {
    for (const auto& [id, assigned] : lane.running.jobs()) {
      Job& job = jobs_.at(id);
      job.lane = kNoLane;
      job.finished = false;
      const double cost = assigned.scheduling->memory_cost();
      bool is_suspect = cost >= suspect_cost_;
      if (assigned.has_started()) {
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
    lane.memory = std::exchange(lane, NewLane()).memory;
  }
  groups_[group] = {};
  return blamed;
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
