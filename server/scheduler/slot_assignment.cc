// The part of Scheduler that gives waiting jobs to lanes.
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

// Such a job is the only one, and in the first lane.
bool Scheduler::HasExclusiveJob(int group) const {
  const auto& held = LanesOf(group)[0].running.jobs();
  return !held.empty() && jobs_.at(held.begin()->first).takes_group();
}

Scheduler::Round Scheduler::NewRound(absl::Time now) const {
  Round round = {.now = now};
  for (int group = 0; group < options_.groups; ++group) {
    if (!groups_[group].up || HasExclusiveJob(group)) continue;
    for (int member = 0; member < teams_[0].size; ++member)
      round.open.insert(round.open.end(), group * teams_[0].size + member);
  }
  return round;
}

void Scheduler::AssignSlots(absl::Time now) {
  // A job that has yielded takes its lane in the next round, unless another has.
  for (bool again = true; again;) {
    Round round = NewRound(now);
    AssignDisplaced(round);

    std::multimap<absl::Time, int> by_urgency;
    for (int priority = 0; priority < kPriorities; ++priority) {
      for (const JobId first : queues_[priority].Front(1)) {
        const absl::Time since = std::max(requests_.at(first).arrival, last_assigned_[priority]);
        by_urgency.emplace(since - priority * kHeadStart, priority);
      }
    }
    for (const auto& [urgency, priority] : by_urgency) AssignFrom(priority, round, now);

    for (int index = 0; index < std::ssize(lanes_); ++index) {
      Lane& lane = lanes_[index];
      if (std::exchange(lane.has_just_started, false)) lane.reservation.reset();
      lane.is_awaited = round.reserved.contains(index);
    }
    again = round.has_yielded;
  }
}

void Scheduler::AssignDisplaced(Round& round) {
  // One whose model has yet to be read again holds up nobody.
  const auto is_ready = [&](JobId id) {
    const ModelId model = requests_.at(jobs_.at(id).request).scheduling.model;
    return std::ranges::any_of(groups_,
                               [&](const Group& group) { return group.ready.contains(model); });
  };
  size_t passed = 0;
  for (auto id = displaced_.begin(); id != displaced_.end() && passed < kLookAhead;) {
    const Job job = jobs_.at(*id);
    if (!is_ready(*id)) {
      ++id;
    } else if (requests_.at(job.request).suspects == 0 &&
               TryAssign(*id, job, round) != Assignment::kNone) {
      CountQueued(requests_.at(job.request).scheduling, -1);
      id = displaced_.erase(id);
    } else {
      ++passed;
      ++id;
    }
  }
  // One group at a time drains for them, so that the others serve.
  for (auto id = suspects_.begin(); id != suspects_.end();) {
    if (!is_ready(*id)) {
      ++id;
      continue;
    }
    if (TryAssign(*id, jobs_.at(*id), round) == Assignment::kNone) break;
    CountQueued(requests_.at(jobs_.at(*id).request).scheduling, -1);
    id = suspects_.erase(id);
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
                   .alone = request.scheduling.memory_cost() >= suspect_cost_,
                   .needs_team = is_elastic() && !request.scheduling.RunsOn(TeamShape())};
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

// Plans still under way for a cancelled job could get a suspect blamed.
bool Scheduler::IsEmpty(int group) const {
  return groups_[group].outstanding.empty() && groups_[group].removals.empty() &&
         std::ranges::all_of(LanesOf(group),
                             [](const Lane& lane) { return lane.running.jobs().empty(); });
}

std::optional<Scheduler::Choice> Scheduler::ChooseLane(JobId id, const Job& job,
                                                       Round& round) const {
  const Request& request = requests_.at(job.request);
  const SchedulingInfo& scheduling = request.scheduling;
  std::optional<Choice> best;
  std::tuple<bool, bool, int, double, int> best_rank;  // The least is best.
  int regrouped = -1;  // The elastic group that the next two are of.
  const Regrouping* ranks = nullptr;
  const ModelTimes& times = models_.at(scheduling.model);
  bool is_full = false;
  for (const int index : round.open) {
    const int group = GroupOf(index);
    if (!groups_[group].ready.contains(scheduling.model)) continue;
    if (is_elastic() && group != regrouped) {
      regrouped = group;
      ranks =
          &round.ranks.try_emplace(group, LanesOf(group), teams_, models_, round.now).first->second;
      const auto waiting = static_cast<int>(places(scheduling.priority).total()) / options_.groups;
      is_full = ranks->HasEnough(scheduling, request.arrival, waiting, options_.max_batch);
    }
    // A job that takes the group must reserve it even while its first rank is lent.
    if (job.takes_group() ? MemberOf(index) > 0
                          : ranks != nullptr && ranks->IsLent(MemberOf(index)))
      continue;
    const Lane& lane = lanes_[index];
    const bool holds = lane.is_reserved_for(id);
    double swap = lane.SwapSeconds(scheduling.model, times);
    const std::optional<int> job_class =
        job.takes_group() ? RunningJobs::OrdinaryClass(scheduling.priority)
                          : lane.running.ClassFor(scheduling, swap, is_full && !holds);
    // A reservation lasts also while the jobs that backfill have all the slots.
    if (!job_class && !holds) continue;
    const bool has_room =
        job.takes_group() ? IsEmpty(group) : job_class && lane.HasRoomFor(scheduling, *job_class);
    const bool backfills = round.reserved.contains(index);
    const double work_left = lane.running.work_left();
    if (job.takes_group()) {
      const auto reserved = round.reserved.lower_bound(index);
      if (reserved != round.reserved.end() && GroupOf(*reserved) == group) continue;
    } else if (backfills &&
               (!has_room || scheduling.job_work() > lane.reservation->Room(work_left))) {
      continue;
    }
    int free_ranks = 0;
    if (ranks != nullptr && work_left == 0) {
      free_ranks = ranks->FreeRanks(MemberOf(index));
      if (free_ranks > 1) swap = 0;  // That is for the choice of a team to weigh.
    }
    const auto rank = std::tuple(!has_room, has_room ? backfills : !holds, job_class.value_or(0),
                                 work_left + swap, -free_ranks);
    if (best && !(rank < best_rank)) continue;
    best = Choice{index, has_room ? job_class : std::nullopt};
    best_rank = rank;
  }
  return best;
}

double Scheduler::AllowanceOf(const Job& job, const Lane& lane) const {
  const SchedulingInfo& scheduling = requests_.at(job.request).scheduling;
  if (job.alone) return scheduling.job_work();
  double allowance = scheduling.job_work() * kPassingShare;
  // Jobs of the model that the lane has are worth a full batch, and worth more the dearer a swap.
  if (lane.running.HasOtherModel(RunningJobs::OrdinaryClass(scheduling.priority),
                                 scheduling.model)) {
    allowance += (options_.max_batch * options_.micro_batches - 1) * scheduling.job_work() +
                 kStayOverSwap * lane.SwapSeconds(scheduling.model, models_.at(scheduling.model));
  }
  return allowance;
}

Scheduler::Assignment Scheduler::TryAssign(JobId id, Job job, Round& round) {
  const std::optional<Choice> choice = ChooseLane(id, job, round);
  if (!choice) return Assignment::kNone;
  Lane& lane = lanes_[choice->lane];
  const int end_lane = choice->lane + (job.takes_group() ? teams_[0].size : 1);
  Request& request = requests_.at(job.request);
  const SchedulingInfo& scheduling = request.scheduling;
  const bool backfills = round.reserved.contains(choice->lane);

  // Nothing can join a job that takes a whole lane, so it first lets others by, once. After a
  // restart, a suspect lets by all that find a slot.
  const bool yields_to_all = job.alone && lane.has_just_started && !request.has_yielded;
  const bool takes_lane = choice->job_class && (job.takes_group() || !lane.FitsAlone(scheduling));
  const bool yields = yields_to_all || (takes_lane && !backfills && !request.has_yielded);
  const bool waits = yields || !choice->job_class;
  if (yields) request.has_yielded = round.has_yielded = true;

  for (int index = 0; index < std::ssize(lanes_); ++index) {
    Lane& any = lanes_[index];
    const bool is_awaited = waits && index >= choice->lane && index < end_lane;
    if (any.is_reserved_for(id) && (yields || !is_awaited)) any.reservation.reset();
    if (!is_awaited) continue;
    round.reserved.insert(index);
    if (any.is_reserved_for(id)) continue;
    any.reservation.emplace(
        id, yields_to_all ? std::numeric_limits<double>::infinity() : AllowanceOf(job, any));
  }
  if (waits) return Assignment::kNone;
  if (backfills) lane.reservation->Backfill(id, scheduling.job_work(), lane.running.work_left());
  for (int index = choice->lane; job.takes_group() && index < end_lane; ++index)
    round.open.erase(index);
  request.has_yielded = false;
  job.lane = choice->lane;
  jobs_[id] = job;
  lane.running.Add(id,
                   {.scheduling = &scheduling,
                    .steps = scheduling.steps,
                    .arrival = request.arrival,
                    .first_key = scheduling.keys(0)},
                   *choice->job_class);
  groups_[GroupOf(job.lane)].plans_until_regrouping = 0;
  round.ranks.erase(GroupOf(job.lane));
  return backfills ? Assignment::kBackfilled : Assignment::kInTurn;
}

}  // namespace tessera::server
