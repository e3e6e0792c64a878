// The part of Scheduler that shares out the ranks of an elastic group. Jobs are spread over its
// lanes as evenly and as far apart as they can be, and each lane then takes the quickest team that
// the others leave it.
#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "server/scheduler/scheduler.h"

namespace tessera::server {
namespace {

// What a move must gain beyond its own cost, so that noise in the times moves nothing.
constexpr double kLeastGain = 0.05;
// The same for twice the ranks, which the next request would have to take back.
constexpr double kLeastGainOfDoubling = 0.02;
// A job that cannot move keeps its team whatever the load. A pair loses little to single ranks.
constexpr int kMostPinnedRanks = 2;

bool CanRun(const RunningJobs::Job& job, TeamShape shape) {
  const std::vector<TeamShape>& shapes = job.scheduling->shapes;
  if (!shapes.empty() && std::ranges::find(shapes, shape) == shapes.end()) return false;
  const int fewest = shapes.empty() ? 1 : std::ranges::min(shapes, {}, &TeamShape::size).size();
  return job.scheduling->can_move || shape.size() <= std::max(kMostPinnedRanks, fewest);
}

}  // namespace

std::vector<int> Scheduler::ClaimsOn(int group) const {
  const int ranks = teams_[0].size;
  std::vector<int> claims(ranks, kNoLane);
  for (int lane = group * ranks; lane < (group + 1) * ranks; ++lane) {
    for (const auto& [id, job] : lanes_[lane].running.jobs()) {
      if (job.steps_left() == 0) continue;
      claims[MemberOf(lane)] = lane;
      const Team& team = teams_[job.team];
      if (job.is_pinned())
        std::ranges::replace(std::span(claims).subspan(team.first, team.size), kNoLane, lane);
    }
  }
  return claims;
}

int Scheduler::FreeRanksAround(int lane, const std::vector<int>& claims) const {
  const auto is_free = [&](int claim) { return claim == kNoLane || claim == lane; };
  for (const Team& team : teams_) {
    if (team.Has(MemberOf(lane)) &&
        std::ranges::all_of(std::span(claims).subspan(team.first, team.size), is_free)) {
      return team.size;
    }
  }
  return 0;
}

std::optional<Scheduler::TeamChoice> Scheduler::ChooseTeam(
    const std::vector<const RunningJobs::Job*>& jobs, int lane, int ranks, absl::Time now) const {
  const ModelId model = jobs[0]->scheduling->model;
  const ModelTimes& times = models_.at(model);
  double cost = 0;
  int steps = 0;
  for (const RunningJobs::Job* job : jobs) {
    cost += job->scheduling->step_cost;
    steps = std::max(steps, job->steps_left());
  }
  // With one row, half of a CFG team sits out.
  const bool has_two_rows = jobs.size() > 1 || jobs[0]->scheduling->branches > 1;

  std::optional<TeamChoice> best;
  for (int index = 0; index < std::ssize(teams_); ++index) {
    const Team& team = teams_[index];
    if (team.size > ranks || !team.Has(MemberOf(lane))) continue;
    if (!std::ranges::all_of(jobs, [&](const auto* job) { return CanRun(*job, team.shape()); }))
      continue;
    const double step = times.StepSeconds(team.shape(), has_two_rows ? cost : team.cfg * cost, now);
    double seconds = steps * step * std::pow(1 + kLeastGainOfDoubling, std::log2(team.size));
    const auto moves = static_cast<double>(std::ranges::count_if(
        jobs, [&](const auto* job) { return job->has_started() && job->team != index; }));
    // The first step on a team may also have a graph to record.
    if (moves > 0) seconds = seconds * (1 + kLeastGain) + step + moves * times.admission_seconds();
    seconds += SwapSeconds(LanesOf(GroupOf(lane), index), model);
    if (!best || seconds < best->seconds) best = {index, seconds};
  }
  return best;
}

void Scheduler::Regroup(int group, absl::Time now) {
  while (EvenOutOnce(group) || SpreadOnce(group, now)) {
  }
}

// Takes a job from a lane that has several to one with less work, if the two then finish sooner.
bool Scheduler::EvenOutOnce(int group) {
  const std::vector<int> claims = ClaimsOn(group);
  const int first = group * teams_[0].size;
  std::vector<std::pair<double, int>> targets;  // With their work.
  for (int lane = first; lane < first + teams_[0].size; ++lane) {
    const int claim = claims[MemberOf(lane)];
    if (!lanes_[lane].is_awaited && (claim == kNoLane || claim == lane))
      targets.emplace_back(lanes_[lane].running.work_left(), lane);
  }
  if (targets.empty()) return false;
  const auto [least_work, target] = std::ranges::min(targets, {}, [&](const auto& candidate) {
    return std::pair(candidate.first,
                     candidate.first > 0 ? 0 : -FreeRanksAround(candidate.second, claims));
  });
  const Lane& to = lanes_[target];

  std::optional<std::pair<JobId, int>> best;  // With its class there.
  double best_gain = 0;
  for (const Lane& from : LanesOf(group)) {
    if (from.running.unfinished() < 2) continue;
    const double work = from.running.work_left();
    for (const auto& [id, job] : from.running.jobs()) {
      if (job.steps_left() == 0 || job.is_pinned()) continue;
      const SchedulingInfo& scheduling = *job.scheduling;
      const double swap = SwapSeconds({&to, 1}, scheduling.model);
      const double move = job.has_started() ? scheduling.step_cost +
                                                  models_.at(scheduling.model).admission_seconds()
                                            : 0;
      const double gain =
          work * (1 - kLeastGain) -
          std::max(work - job.work_left(), least_work + job.work_left() + swap + move);
      // An idle rank is always worth taking, unless the job is about to end.
      const bool fills_idle_rank =
          least_work == 0 && std::min(job.work_left(), work - job.work_left()) > swap + move;
      if (gain <= 0 && !fills_idle_rank) continue;
      if (best && gain <= best_gain) continue;
      const std::optional<int> job_class = to.running.ClassFor(scheduling, swap);
      if (!job_class || !to.HasRoomFor(scheduling, *job_class)) continue;
      best = {id, *job_class};
      best_gain = gain;
    }
  }
  if (best) Transfer(best->first, target, best->second);
  return best.has_value();
}

// Takes a lane's only job to where more ranks are free, if it would finish sooner with them.
bool Scheduler::SpreadOnce(int group, absl::Time now) {
  const std::vector<int> claims = ClaimsOn(group);
  const int first = group * teams_[0].size;
  int target = kNoLane;
  int most_free = 1;
  for (int lane = first; lane < first + teams_[0].size; ++lane) {
    if (claims[MemberOf(lane)] != kNoLane || lanes_[lane].is_awaited) continue;
    const int free = FreeRanksAround(lane, claims);
    if (free > most_free) std::tie(target, most_free) = std::pair(lane, free);
  }
  if (target == kNoLane) return false;

  std::optional<JobId> best;
  double best_gain = 0;
  for (int lane = first; lane < first + teams_[0].size; ++lane) {
    const RunningJobs& running = lanes_[lane].running;
    if (running.unfinished() != 1) continue;
    const int free = FreeRanksAround(lane, claims);
    for (const auto& [id, job] : running.jobs()) {
      if (free >= most_free || job.steps_left() == 0 || job.is_pinned()) continue;
      const auto here = ChooseTeam({&job}, lane, free, now);
      const auto there = ChooseTeam({&job}, target, most_free, now);
      if (!here || !there || here->seconds - there->seconds <= best_gain) continue;
      best = id;
      best_gain = here->seconds - there->seconds;
    }
  }
  if (!best) return false;
  const Priority priority = requests_.at(jobs_.at(*best).request).scheduling.priority;
  Transfer(*best, target, RunningJobs::OrdinaryClass(priority));
  return true;
}

// The workers hear of it with the job's next step.
void Scheduler::Transfer(JobId job, int lane, int job_class) {
  Lane& from = lanes_[std::exchange(jobs_.at(job).lane, lane)];
  lanes_[lane].running.Add(job, from.running.jobs().at(job), job_class);
  from.running.Erase(job);
  if (from.reservation) from.reservation->Forget(job);
}

}  // namespace tessera::server
