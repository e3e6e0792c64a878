#include "server/scheduler/scheduler.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace tessera::server {
namespace {

// Priorities have seats of their own but share the memory. When that is short, a priority goes
// before the next lower one unless that has gone without a seat for this much longer.
constexpr absl::Duration kHeadStart = absl::Minutes(1);
// How many requests that find no seat are passed over in search of one for the express lane.
constexpr int kLookAhead = 64;

}  // namespace

Scheduler::Scheduler(const Options& options)
    : options_(options), groups_(options.groups, {.running = NoJobs()}) {
  last_seated_.fill(absl::InfinitePast());
}

RunningJobs Scheduler::NoJobs() const {
  return RunningJobs({options_.micro_batches, options_.max_batch});
}

void Scheduler::Submit(JobId request, Demand demand, absl::Time now) {
  Enqueue(request, requests_[request] = {.demand = std::move(demand), .arrival = now});
}

void Scheduler::SetPaused(JobId request, bool paused) {
  Request& state = requests_.at(request);
  paused ? Dequeue(state) : Enqueue(request, state);
}

void Scheduler::Remove(JobId request) {
  Request& state = requests_.at(request);
  Dequeue(state);
  for (int i = 0; i < state.seated; ++i) Forget(request + i);
  requests_.erase(request);
}

FairQueue& Scheduler::QueueOf(const Request& request) {
  return queues_[static_cast<int>(request.demand.priority)];
}

void Scheduler::Enqueue(JobId id, Request& request) {
  if (request.ticket || request.seated == request.demand.count) return;
  request.ticket = QueueOf(request).Push(id, request.demand.job_work());
  unseated_ += request.demand.count - request.seated;
}

void Scheduler::Dequeue(Request& request) {
  if (!request.ticket) return;
  QueueOf(request).Erase(*request.ticket);
  request.ticket.reset();
  unseated_ -= request.demand.count - request.seated;
}

void Scheduler::Forget(JobId job) {
  const auto forgotten = jobs_.extract(job);
  if (forgotten.empty() || displaced_.erase(job) > 0) return;
  Group& group = groups_[forgotten.mapped().group];
  if (group.running.jobs().at(job).planned_steps > 0 && !forgotten.mapped().finished) {
    group.removals.push_back(job);
  }
  group.running.Erase(job);
}

void Scheduler::OnProgress(JobId job, int completed_steps, int total_steps) {
  Job& state = jobs_.at(job);
  state.finished = completed_steps == total_steps;
  groups_[state.group].running.SetSteps(job, total_steps);
}

void Scheduler::OnDelivered(JobId job) { Forget(job); }

void Scheduler::OnGroupUp(int group) { groups_[group].up = true; }

std::optional<JobId> Scheduler::OnGroupDown(int group, Fault fault, absl::Time now) {
  Group& fallen = groups_[group];
  if (fault == Fault::kOutOfMemory && !fallen.outstanding.empty()) {
    fallen.memory.RecordExhaustion(
        std::ranges::max(fallen.outstanding, {}, &Outstanding::load).load);
  }
  std::optional<JobId> blamed;
  for (const auto& [id, seated] : fallen.running.jobs()) {
    Job& job = jobs_.at(id);
    job.group = kNoGroup;
    job.finished = false;
    displaced_.insert(id);
    if (seated.planned_steps == 0) continue;
    job.waiting_since = now;
    const bool was_replay = std::exchange(job.is_replay, true);
    if (!std::exchange(job.alone, was_replay || fault != Fault::kUnexplained)) continue;
    if (fault != Fault::kUnexplained || ++job.faults_alone == kUnexplainedFaults) {
      blamed = job.request;
    }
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
  SeatJobs(now);
  for (int index = 0; index < options_.groups; ++index) {
    Group& group = groups_[index];
    while (std::ssize(group.outstanding) < window) {
      Plan plan = {.group = index,
                   .removals = std::exchange(group.removals, {}),
                   .micro_batches = group.running.TakeTurn()};
      if (plan.removals.empty() && plan.micro_batches.empty()) break;
      Outstanding& outstanding =
          group.outstanding.emplace_back(Outstanding{group.running.load(), 0});
      for (const auto& [id, job] : group.running.jobs()) {
        if (job.planned_steps == 0) outstanding.load -= job.demand->memory_cost();
      }
      for (const std::vector<JobId>& batch : plan.micro_batches) {
        for (const JobId id : batch) {
          const RunningJobs::Job& job = group.running.jobs().at(id);
          if (job.planned_steps == 1)
            plan.admissions.push_back({id, now - jobs_.at(id).waiting_since});
          if (job.steps_left() > 0) continue;
          outstanding.load += job.demand->memory_cost();
          outstanding.ending_cost = std::max(outstanding.ending_cost, job.demand->memory_cost());
        }
      }
      plans.push_back(std::move(plan));
      if (outstanding.ending_cost > 0) SeatJobs(now);
    }
  }
  return plans;
}

std::vector<JobId> Scheduler::WaitingRequests() const {
  std::vector<JobId> waiting;
  for (int priority = kPriorities - 1; priority >= 0; --priority) {
    for (const auto& [tag, request] : queues_[priority].tickets()) waiting.push_back(request);
  }
  return waiting;
}

void Scheduler::SeatJobs(absl::Time now) {
  std::set<int> open;
  for (int index = 0; index < options_.groups; ++index) {
    const auto& held = groups_[index].running.jobs();
    const bool replays = !held.empty() && jobs_.at(held.begin()->first).alone;
    if (groups_[index].up && !replays) open.insert(index);
  }
  bool replay_waits = false;  // One group at a time drains for replays, so that the others serve.
  for (auto id = displaced_.begin(); id != displaced_.end();) {
    const Job job = jobs_.at(*id);
    const bool seated = !(job.alone && replay_waits) && TrySeat(*id, job, open);
    replay_waits = replay_waits || (job.alone && !seated);
    id = seated ? displaced_.erase(id) : std::next(id);
  }

  std::multimap<absl::Time, int> by_urgency;
  for (int priority = 0; priority < kPriorities; ++priority) {
    const FairQueue& queue = queues_[priority];
    if (queue.tickets().empty()) continue;
    const absl::Time arrival = requests_.at(queue.tickets().begin()->second).arrival;
    by_urgency.emplace(std::max(arrival, last_seated_[priority]) - priority * kHeadStart, priority);
  }
  for (const auto& [urgency, priority] : by_urgency) SeatFrom(priority, open, now);
}

void Scheduler::SeatFrom(int priority, std::set<int>& open, absl::Time now) {
  FairQueue& queue = queues_[priority];
  auto next = queue.tickets().begin();
  for (int passed = 0; next != queue.tickets().end() && passed < kLookAhead;) {
    const FairQueue::Ticket ticket = *next++;
    const JobId id = ticket.second;
    Request& request = requests_.at(id);
    if (!TrySeat(id + request.seated, {.request = id, .waiting_since = request.arrival}, open)) {
      ++passed;
      continue;
    }
    last_seated_[priority] = now;
    queue.Serve(ticket, request.demand.job_work());
    Dequeue(request);
    // Its next job queues anew, so a request for many pictures takes turns with the others.
    ++request.seated;
    Enqueue(id, request);
    next = queue.tickets().upper_bound(ticket);
  }
}

bool Scheduler::TrySeat(JobId id, Job job, std::set<int>& open) {
  const Demand& demand = requests_.at(job.request).demand;
  // Whether the group must first drain, the lane, the group's work, the group: the least is best.
  std::optional<std::tuple<bool, int, double, int>> best;
  for (const int index : open) {
    const Group& group = groups_[index];
    const std::optional<int> lane =
        job.alone ? RunningJobs::OrdinaryLane(demand.priority) : group.running.LaneFor(demand);
    if (!lane) continue;
    const double load = group.running.load();
    // Plans still under way for a cancelled job could get a replay blamed.
    const bool has_room =
        job.alone
            ? group.running.jobs().empty() && group.outstanding.empty() && group.removals.empty()
            : load == 0 ||
                  group.memory.Fits(load + demand.memory_cost(),
                                    std::max(demand.memory_cost(), group.running.largest_cost()));
    const auto seat = std::tuple(!has_room, *lane, group.running.work_left(), index);
    if (!best || seat < *best) best = seat;
  }
  if (!best) return false;
  const auto [must_drain, lane, work, index] = *best;
  if (must_drain || job.alone) open.erase(index);
  if (must_drain) return false;
  job.group = index;
  jobs_[id] = job;
  groups_[index].running.Add(id, demand, lane);
  return true;
}

}  // namespace tessera::server
