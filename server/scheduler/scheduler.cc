#include "server/scheduler/scheduler.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace tessera::server {
namespace {

// Priorities have seats of their own but share the memory. When that is short, a request goes
// before those of the next lower priority unless they have waited this much longer.
constexpr absl::Duration kHeadStart = absl::Minutes(1);
// How many requests that find no seat are passed over in search of one for the express lane.
constexpr int kLookAhead = 64;

}  // namespace

Scheduler::Scheduler(const Options& options)
    : options_(options), groups_(options.groups, {.running = NoJobs()}) {}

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
  if (fault == Fault::kOutOfMemory && !fallen.outstanding_loads.empty()) {
    fallen.memory.Record(std::ranges::max(fallen.outstanding_loads), /*share=*/1);
  }
  std::optional<JobId> blamed;
  for (const auto& [id, seated] : fallen.running.jobs()) {
    Job& job = jobs_.at(id);
    job.group = kNoGroup;
    job.finished = false;
    displaced_.insert(id);
    if (seated.planned_steps == 0) continue;
    job.waiting_since = now;
    if (!std::exchange(job.alone, true)) continue;
    if (fault != Fault::kUnexplained || ++job.faults_alone == kUnexplainedFaults) {
      blamed = job.request;
    }
  }
  fallen = {.running = NoJobs(), .memory = fallen.memory};
  return blamed;
}

void Scheduler::OnPlanDone(int group, double memory_share) {
  Group& state = groups_[group];
  state.memory.Record(state.outstanding_loads.front(), memory_share);
  state.outstanding_loads.pop_front();
}

std::vector<Plan> Scheduler::TakePlans(absl::Time now) {
  // A plan for each stage to work on, and one waiting, so that no device idles for a round trip.
  const int window = options_.stages + 1;
  std::vector<Plan> plans;
  SeatJobs();
  for (int index = 0; index < options_.groups; ++index) {
    Group& group = groups_[index];
    while (std::ssize(group.outstanding_loads) < window) {
      const double load = group.running.load();
      Plan plan = {.group = index,
                   .removals = std::exchange(group.removals, {}),
                   .micro_batches = group.running.TakeTurn()};
      if (plan.removals.empty() && plan.micro_batches.empty()) break;
      for (const std::vector<JobId>& batch : plan.micro_batches) {
        for (const JobId id : batch) {
          if (group.running.jobs().at(id).planned_steps > 1) continue;
          plan.admissions.push_back({id, now - jobs_.at(id).waiting_since});
        }
      }
      plans.push_back(std::move(plan));
      double held = load;
      for (const auto& [id, job] : group.running.jobs()) {
        if (job.planned_steps == 0) held -= job.demand->step_cost;
      }
      group.outstanding_loads.push_back(held);
      if (group.running.load() < load) SeatJobs();  // A job's last step has freed its seat.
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

void Scheduler::SeatJobs() {
  std::set<int> open;
  for (int index = 0; index < options_.groups; ++index) {
    const auto& held = groups_[index].running.jobs();
    const bool replays = !held.empty() && jobs_.at(held.begin()->first).alone;
    if (groups_[index].up && !replays) open.insert(index);
  }
  for (auto id = displaced_.begin(); id != displaced_.end();) {
    id = TrySeat(*id, jobs_.at(*id), open) ? displaced_.erase(id) : std::next(id);
  }

  std::multimap<absl::Time, FairQueue*> by_urgency;
  for (int priority = 0; priority < kPriorities; ++priority) {
    FairQueue& queue = queues_[priority];
    if (queue.tickets().empty()) continue;
    const absl::Time arrival = requests_.at(queue.tickets().begin()->second).arrival;
    by_urgency.emplace(arrival - priority * kHeadStart, &queue);
  }
  for (const auto& [urgency, queue] : by_urgency) SeatFrom(*queue, open);
}

void Scheduler::SeatFrom(FairQueue& queue, std::set<int>& open) {
  auto next = queue.tickets().begin();
  for (int passed = 0; next != queue.tickets().end() && passed < kLookAhead;) {
    const FairQueue::Ticket ticket = *next++;
    const JobId id = ticket.second;
    Request& request = requests_.at(id);
    if (!TrySeat(id + request.seated, {.request = id, .waiting_since = request.arrival}, open)) {
      ++passed;
      continue;
    }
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
    const bool has_room = job.alone ? group.running.jobs().empty()
                                    : load == 0 || group.memory.Fits(load + demand.step_cost);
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
