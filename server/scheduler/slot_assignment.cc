// The part of Scheduler that gives waiting jobs to groups.
#include <algorithm>
#include <limits>
#include <tuple>
#include <utility>

#include "server/scheduler/scheduler.h"

namespace tessera::server {
namespace {

// Priorities have seats of their own but share the memory. When that is short, a priority goes
// before the next lower one unless that has gone without a seat for this much longer.
constexpr absl::Duration kHeadStart = absl::Minutes(1);
// The share of its own work that a large job lets pass: what the next lower priority would get
// beside it. A suspect lets as much pass as its own.
constexpr double kPassingShare = 1.0 / 16;

}  // namespace

void Scheduler::SeatJobs(absl::Time now) {
  // A job that has yielded takes its group in the next round, unless another has.
  for (bool again = true; again;) {
    Round round;
    for (int index = 0; index < options_.groups; ++index) {
      const auto& held = groups_[index].running.jobs();
      const bool has_suspect = !held.empty() && jobs_.at(held.begin()->first).alone;
      if (groups_[index].up && !has_suspect) round.open.insert(index);
    }
    SeatDisplaced(round);

    std::multimap<absl::Time, int> by_urgency;
    for (int priority = 0; priority < kPriorities; ++priority) {
      for (const JobId first : queues_[priority].Front(1)) {
        const absl::Time since = std::max(requests_.at(first).arrival, last_seated_[priority]);
        by_urgency.emplace(since - priority * kHeadStart, priority);
      }
    }
    for (const auto& [urgency, priority] : by_urgency) SeatFrom(priority, round, now);

    for (Group& group : groups_) {
      if (std::exchange(group.has_just_started, false)) group.reservation.reset();
    }
    again = round.has_yielded;
  }
}

void Scheduler::SeatDisplaced(Round& round) {
  size_t passed = 0;
  for (auto id = displaced_.begin(); id != displaced_.end() && passed < kLookAhead;) {
    const Job job = jobs_.at(*id);
    if (requests_.at(job.request).suspects == 0 && TrySeat(*id, job, round) != Seat::kNone) {
      CountQueued(requests_.at(job.request).demand, -1);
      id = displaced_.erase(id);
    } else {
      ++passed;
      ++id;
    }
  }
  // One group at a time drains for them, so that the others serve.
  while (!suspects_.empty()) {
    const JobId id = *suspects_.begin();
    if (TrySeat(id, jobs_.at(id), round) == Seat::kNone) break;
    CountQueued(requests_.at(jobs_.at(id).request).demand, -1);
    suspects_.erase(id);
  }
}

void Scheduler::SeatFrom(int priority, Round& round, absl::Time now) {
  std::vector<JobId> passed;
  // Each seat changes the order.
  for (Seat seat = Seat::kInTurn; seat != Seat::kNone && !round.open.empty();) {
    seat = Seat::kNone;
    std::vector<JobId> front = queues_[priority].Front(kLookAhead);
    for (const JobId id : passed) std::erase(front, id);
    for (auto id = front.begin(); id != front.end() && seat == Seat::kNone; ++id) {
      seat = TrySeatNextOf(*id, round);
      if (seat == Seat::kNone) passed.push_back(*id);
    }
    // Backfilling must not make a reservation of the same priority less urgent.
    if (seat == Seat::kInTurn) last_seated_[priority] = now;
  }
}

Scheduler::Seat Scheduler::TrySeatNextOf(JobId id, Round& round) {
  Request& request = requests_.at(id);
  if (request.suspects > 0) return Seat::kNone;
  const Job job = {.request = id,
                   .waiting_since = request.arrival,
                   .alone = request.demand.memory_cost() >= suspect_cost_};
  const Seat seat = TrySeat(id + request.seated, job, round);
  if (seat == Seat::kNone) return seat;
  if (job.alone) ++request.suspects;
  QueueOf(request).Serve(request.demand.api_key, *request.ticket);
  Dequeue(request);
  // Its next job queues anew, so a request for many pictures takes turns with the others.
  ++request.seated;
  Enqueue(id, request);
  return seat;
}

bool Scheduler::HasMemoryFor(const Group& group, const Job& job, const Demand& demand) {
  // Plans still under way for a cancelled job could get a suspect blamed.
  if (job.alone)
    return group.running.jobs().empty() && group.outstanding.empty() && group.removals.empty();
  const double load = group.running.load();
  return load == 0 ||
         group.memory.Fits(load + demand.memory_cost(),
                           std::max(demand.memory_cost(), group.running.largest_cost()));
}

std::optional<Scheduler::Choice> Scheduler::ChooseGroup(JobId id, const Job& job,
                                                        const Round& round) const {
  const Demand& demand = requests_.at(job.request).demand;
  std::optional<Choice> best;
  std::tuple<bool, bool, int, double> best_rank;  // The least is best.
  for (const int index : round.open) {
    const Group& group = groups_[index];
    const bool holds = group.is_reserved_for(id);
    const std::optional<int> lane =
        job.alone ? RunningJobs::OrdinaryLane(demand.priority) : group.running.LaneFor(demand);
    // A reservation lasts also while the jobs that backfill have all the seats.
    if (!lane && !holds) continue;
    const bool has_room = lane && HasMemoryFor(group, job, demand);
    const bool backfills = round.reserved.contains(index);
    const double work_left = group.running.work_left();
    if (backfills &&
        (job.alone || !has_room || demand.job_work() > group.reservation->Room(work_left))) {
      continue;
    }
    const auto rank =
        std::tuple(!has_room, has_room ? backfills : !holds, lane.value_or(0), work_left);
    if (best && !(rank < best_rank)) continue;
    best = Choice{index, has_room ? lane : std::nullopt};
    best_rank = rank;
  }
  return best;
}

Scheduler::Seat Scheduler::TrySeat(JobId id, Job job, Round& round) {
  const std::optional<Choice> choice = ChooseGroup(id, job, round);
  if (!choice) return Seat::kNone;
  Group& group = groups_[choice->group];
  Request& request = requests_.at(job.request);
  const Demand& demand = request.demand;
  const bool backfills = round.reserved.contains(choice->group);

  // Nothing can join a job that takes a whole group, so it first lets others by, once. After a
  // restart, a suspect lets by all that find a seat.
  const bool yields_to_all = job.alone && group.has_just_started && !request.has_yielded;
  const bool takes_group =
      choice->lane && (job.alone || !group.memory.Fits(demand.memory_cost(), demand.memory_cost()));
  const bool yields = yields_to_all || (takes_group && !backfills && !request.has_yielded);
  const bool waits = yields || !choice->lane;
  if (yields) request.has_yielded = round.has_yielded = true;
  if (waits) round.reserved.insert(choice->group);
  if (waits && !yields && group.is_reserved_for(id)) return Seat::kNone;

  for (Group& any : groups_) {
    if (any.is_reserved_for(id)) any.reservation.reset();
  }
  if (waits) {
    group.reservation.emplace(id, yields_to_all
                                      ? std::numeric_limits<double>::infinity()
                                      : demand.job_work() * (job.alone ? 1 : kPassingShare));
    return Seat::kNone;
  }
  if (backfills) group.reservation->Backfill(id, demand.job_work(), group.running.work_left());
  if (job.alone) round.open.erase(choice->group);
  request.has_yielded = false;
  job.group = choice->group;
  jobs_[id] = job;
  group.running.Add(id, demand, *choice->lane);
  return backfills ? Seat::kBackfilled : Seat::kInTurn;
}

}  // namespace tessera::server
