// The part of Scheduler that gives waiting jobs to groups.
#include <algorithm>
#include <limits>
#include <tuple>
#include <utility>

#include "server/scheduler/scheduler.h"

namespace tessera::server {
namespace {

// Priorities have slots of their own but share the memory. When that is short, a priority goes
// before the next lower one unless that has gone without a slot for this much longer.
constexpr absl::Duration kHeadStart = absl::Minutes(1);
// The share of its own work that a large job lets pass: what the next lower priority would get
// beside it. A suspect lets as much pass as its own.
constexpr double kPassingShare = 1.0 / 16;

}  // namespace

void Scheduler::AssignSlots(absl::Time now) {
  // A job that has yielded takes its group in the next round, unless another has.
  for (bool again = true; again;) {
    Round round;
    for (int index = 0; index < options_.groups; ++index) {
      const auto& held = groups_[index].running.jobs();
      const bool has_suspect = !held.empty() && jobs_.at(held.begin()->first).alone;
      if (groups_[index].up && !has_suspect) round.open.insert(index);
    }
    AssignDisplaced(round);

    std::multimap<absl::Time, int> by_urgency;
    for (int priority = 0; priority < kPriorities; ++priority) {
      for (const JobId first : queues_[priority].Front(1)) {
        const absl::Time since = std::max(requests_.at(first).arrival, last_assigned_[priority]);
        by_urgency.emplace(since - priority * kHeadStart, priority);
      }
    }
    for (const auto& [urgency, priority] : by_urgency) AssignFrom(priority, round, now);

    for (Group& group : groups_) {
      if (std::exchange(group.has_just_started, false)) group.reservation.reset();
    }
    again = round.has_yielded;
  }
}

void Scheduler::AssignDisplaced(Round& round) {
  size_t passed = 0;
  for (auto id = displaced_.begin(); id != displaced_.end() && passed < kLookAhead;) {
    const Job job = jobs_.at(*id);
    if (requests_.at(job.request).suspects == 0 &&
        TryAssign(*id, job, round) != Assignment::kNone) {
      CountQueued(requests_.at(job.request).scheduling, -1);
      id = displaced_.erase(id);
    } else {
      ++passed;
      ++id;
    }
  }
  // One group at a time drains for them, so that the others serve.
  while (!suspects_.empty()) {
    const JobId id = *suspects_.begin();
    if (TryAssign(id, jobs_.at(id), round) == Assignment::kNone) break;
    CountQueued(requests_.at(jobs_.at(id).request).scheduling, -1);
    suspects_.erase(id);
  }
}

void Scheduler::AssignFrom(int priority, Round& round, absl::Time now) {
  std::vector<JobId> passed;
  // Each slot changes the order.
  for (Assignment assignment = Assignment::kInTurn;
       assignment != Assignment::kNone && !round.open.empty();) {
    assignment = Assignment::kNone;
    std::vector<JobId> front = queues_[priority].Front(kLookAhead);
    for (const JobId id : passed) std::erase(front, id);
    for (auto id = front.begin(); id != front.end() && assignment == Assignment::kNone; ++id) {
      assignment = TryAssignNextOf(*id, round);
      if (assignment == Assignment::kNone) passed.push_back(*id);
    }
    // Backfilling must not make a reservation of the same priority less urgent.
    if (assignment == Assignment::kInTurn) last_assigned_[priority] = now;
  }
}

Scheduler::Assignment Scheduler::TryAssignNextOf(JobId id, Round& round) {
  Request& request = requests_.at(id);
  if (request.suspects > 0) return Assignment::kNone;
  const Job job = {.request = id,
                   .waiting_since = request.arrival,
                   .alone = request.scheduling.memory_cost() >= suspect_cost_};
  const Assignment assignment = TryAssign(id + request.assigned, job, round);
  if (assignment == Assignment::kNone) return assignment;
  if (job.alone) ++request.suspects;
  QueueOf(request).Serve(request.scheduling.api_key, *request.ticket);
  Dequeue(request);
  // Its next job queues anew, so a request for many images takes turns with the others.
  ++request.assigned;
  Enqueue(id, request);
  return assignment;
}

bool Scheduler::HasMemoryFor(const Group& group, const Job& job, const SchedulingInfo& scheduling) {
  // Plans still under way for a cancelled job could get a suspect blamed.
  if (job.alone)
    return group.running.jobs().empty() && group.outstanding.empty() && group.removals.empty();
  const double load = group.running.load();
  return load == 0 ||
         group.memory.Fits(load + scheduling.memory_cost(),
                           std::max(scheduling.memory_cost(), group.running.largest_cost()));
}

std::optional<Scheduler::Choice> Scheduler::ChooseGroup(JobId id, const Job& job,
                                                        const Round& round) const {
  const SchedulingInfo& scheduling = requests_.at(job.request).scheduling;
  std::optional<Choice> best;
  std::tuple<bool, bool, int, double> best_rank;  // The least is best.
  for (const int index : round.open) {
    const Group& group = groups_[index];
    const bool holds = group.is_reserved_for(id);
    const std::optional<int> job_class = job.alone ? RunningJobs::OrdinaryClass(scheduling.priority)
                                                   : group.running.ClassFor(scheduling);
    // A reservation lasts also while the jobs that backfill have all the slots.
    if (!job_class && !holds) continue;
    const bool has_room = job_class && HasMemoryFor(group, job, scheduling);
    const bool backfills = round.reserved.contains(index);
    const double work_left = group.running.work_left();
    if (backfills &&
        (job.alone || !has_room || scheduling.job_work() > group.reservation->Room(work_left))) {
      continue;
    }
    const auto rank =
        std::tuple(!has_room, has_room ? backfills : !holds, job_class.value_or(0), work_left);
    if (best && !(rank < best_rank)) continue;
    best = Choice{index, has_room ? job_class : std::nullopt};
    best_rank = rank;
  }
  return best;
}

Scheduler::Assignment Scheduler::TryAssign(JobId id, Job job, Round& round) {
  const std::optional<Choice> choice = ChooseGroup(id, job, round);
  if (!choice) return Assignment::kNone;
  Group& group = groups_[choice->group];
  Request& request = requests_.at(job.request);
  const SchedulingInfo& scheduling = request.scheduling;
  const bool backfills = round.reserved.contains(choice->group);

  // Nothing can join a job that takes a whole group, so it first lets others by, once. After a
  // restart, a suspect lets by all that find a slot.
  const bool yields_to_all = job.alone && group.has_just_started && !request.has_yielded;
  const bool takes_group =
      choice->job_class &&
      (job.alone || !group.memory.Fits(scheduling.memory_cost(), scheduling.memory_cost()));
  const bool yields = yields_to_all || (takes_group && !backfills && !request.has_yielded);
  const bool waits = yields || !choice->job_class;
  if (yields) request.has_yielded = round.has_yielded = true;
  if (waits) round.reserved.insert(choice->group);
  if (waits && !yields && group.is_reserved_for(id)) return Assignment::kNone;

  for (Group& any : groups_) {
    if (any.is_reserved_for(id)) any.reservation.reset();
  }
  if (waits) {
    group.reservation.emplace(id, yields_to_all
                                      ? std::numeric_limits<double>::infinity()
                                      : scheduling.job_work() * (job.alone ? 1 : kPassingShare));
    return Assignment::kNone;
  }
  if (backfills) group.reservation->Backfill(id, scheduling.job_work(), group.running.work_left());
  if (job.alone) round.open.erase(choice->group);
  request.has_yielded = false;
  job.group = choice->group;
  jobs_[id] = job;
  group.running.Add(id, scheduling, *choice->job_class);
  return backfills ? Assignment::kBackfilled : Assignment::kInTurn;
}

}  // namespace tessera::server
