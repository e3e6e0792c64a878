#include "server/scheduler/regrouping.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <string>

namespace tessera::server {
namespace {

// What a move must gain beyond its own cost, so that noise in the times moves nothing.
constexpr double kLeastGain = 0.05;
// The same for twice the ranks, which the next request would have to take back.
constexpr double kLeastGainOfDoubling = 0.02;
// A job that cannot move keeps its team whatever the load. A pair loses little to single ranks.
constexpr int kMostPinnedRanks = 2;
// Transfers are sought from so many of the worst lanes to as many of the best.
constexpr int kSearchedLanes = 8;
// Of the sum for the lanes that a transfer of a running job affects.
constexpr double kLeastGainOfTransfer = 0.1;
constexpr double kRounding = 1e-6;

bool CanRun(const RunningJobs::Job& job, TeamShape shape) {
  if (!job.scheduling->RunsOn(shape)) return false;
  const std::vector<TeamShape>& shapes = job.scheduling->shapes;
  const int fewest = shapes.empty() ? 1 : std::ranges::min(shapes, {}, &TeamShape::size).size();
  return job.scheduling->can_move || shape.size() <= std::max(kMostPinnedRanks, fewest);
}

double WithMarginForWidth(double seconds, TeamShape shape) {
  return seconds * std::pow(1 + kLeastGainOfDoubling, std::log2(shape.size()));
}

// The jobs that can take a step together.
std::vector<Regrouping::Jobs> BatchesOf(const Regrouping::Jobs& jobs) {
  std::vector<Regrouping::Jobs> batches;
  for (const RunningJobs::Job* job : jobs) {
    const auto alike = std::ranges::find_if(batches, [&](const Regrouping::Jobs& batch) {
      return batch[0]->scheduling->model == job->scheduling->model &&
             batch[0]->scheduling->priority == job->scheduling->priority &&
             batch[0]->first_key == job->first_key;
    });
    (alike == batches.end() ? batches.emplace_back() : *alike).push_back(job);
  }
  return batches;
}

}  // namespace

Regrouping::Regrouping(std::span<const Lane> lanes, const std::vector<Team>& teams,
                       const std::map<ModelId, ModelTimes>& models, absl::Time now)
    : lanes_(lanes),
      teams_(teams),
      models_(models),
      now_(now),
      jobs_(lanes.size()),
      claims_(lanes.size(), kUnclaimed) {
  for (int lane = 0; lane < std::ssize(lanes); ++lane) {
    for (const auto& [id, job] : lanes[lane].running.jobs()) {
      if (job.steps_left() == 0) continue;
      jobs_[lane].push_back(&job);
      top_priority_ = std::max(top_priority_, static_cast<int>(job.scheduling->priority));
      claims_[lane] = lane;
      const Team& team = teams[job.team];
      if (job.is_pinned())
        std::ranges::replace(std::span(claims_).subspan(team.first, team.size), kUnclaimed, lane);
    }
  }
}

int Regrouping::FreeRanks(int lane, const std::vector<int>& claims) const {
  const auto is_free = [&](int claim) { return claim == kUnclaimed || claim == lane; };
  for (const Team& team : teams_) {
    if (team.Has(lane) &&
        std::ranges::all_of(std::span(claims).subspan(team.first, team.size), is_free)) {
      return team.size;
    }
  }
  return 0;
}

// Infinite if some job cannot run there.
double Regrouping::StepSeconds(const Jobs& batch, TeamShape shape) const {
  double cost = 0;
  for (const RunningJobs::Job* job : batch) {
    if (!CanRun(*job, shape)) return std::numeric_limits<double>::infinity();
    cost += job->scheduling->step_cost;
  }
  return models_.at(batch[0]->scheduling->model).StepSeconds(shape, cost, now_);
}

bool Regrouping::HasEnough(const SchedulingInfo& next, absl::Time arrival, int waiting,
                           int max_batch) const {
  constexpr double kLeanLoss = 0.1;
  const ModelTimes& times = models_.at(next.model);
  const auto per_job = [&](int batch) {
    return times.StepSeconds({}, batch * next.step_cost, now_) / batch;
  };
  int lean = 1;
  while (lean < max_batch && per_job(lean) > (1 + kLeanLoss) * per_job(max_batch)) ++lean;

  const auto ranks = static_cast<int>(lanes_.size());
  int running = 0;
  int older = 0;  // As far as they could be spread over the ranks.
  absl::Time oldest = arrival;
  for (const Jobs& jobs : jobs_) {
    int pinned = 0;
    for (const RunningJobs::Job* job : jobs) {
      if (job->job_class != RunningJobs::OrdinaryClass(next.priority)) continue;
      ++running;
      if (job->arrival <= arrival && (!job->is_pinned() || ++pinned <= lean)) ++older;
      oldest = std::min(oldest, job->arrival);
    }
  }
  if (older < lean * ranks) return false;
  const bool is_saturated = running + waiting >= 2 * max_batch * ranks;
  // Beyond those that ranks will soon be free for.
  const double backlog_seconds = (static_cast<double>(waiting) / ranks - 0.5) * next.job_work();
  const bool is_one_burst = 1.5 * absl::ToDoubleSeconds(arrival - oldest) < backlog_seconds;
  return !is_saturated && !is_one_burst;
}

std::optional<int> Regrouping::ChooseTeam(int lane, const Jobs& batch) const {
  if (batch[0]->is_pinned()) return batch[0]->team;
  const ModelId model = batch[0]->scheduling->model;
  const ModelTimes& times = models_.at(model);
  const int steps = std::ranges::max(batch, {}, &RunningJobs::Job::steps_left)->steps_left();
  const int ranks = FreeRanks(lane);
  std::optional<int> best;
  double best_seconds = std::numeric_limits<double>::infinity();
  for (int index = 0; index < std::ssize(teams_); ++index) {
    const Team& team = teams_[index];
    if (team.size > ranks || !team.Has(lane)) continue;
    const double step = StepSeconds(batch, team.shape());
    double seconds = WithMarginForWidth(steps * step, team.shape());
    const auto moves = static_cast<double>(std::ranges::count_if(
        batch, [&](const auto* job) { return job->has_started() && job->team != index; }));
    // The first step on a team may also have a graph to record.
    if (moves > 0) seconds = seconds * (1 + kLeastGain) + step + moves * times.admission_seconds();
    if (!AllHave(lanes_.subspan(team.first, team.size), model)) seconds += times.swap_seconds();
    if (seconds >= best_seconds) continue;
    best = index;
    best_seconds = seconds;
  }
  return best;
}

Regrouping::Pace Regrouping::PaceOf(const Jobs& batch, int ranks) {
  const auto [known, is_new] =
      paces_.try_emplace({batch, ranks}, Pace{std::numeric_limits<double>::infinity()});
  Pace& pace = known->second;
  if (!is_new) return pace;
  for (const Team& team : teams_) {
    if (team.first > 0 || team.size > ranks) continue;
    const double seconds = WithMarginForWidth(StepSeconds(batch, team.shape()), team.shape());
    if (seconds < pace.step_seconds) pace = {seconds, team.shape()};
  }
  return pace;
}

double Regrouping::Badness(int lane, Jobs jobs, int ranks) {
  double seconds = 0;  // From now.
  double sum = 0;
  // The first to end goes last.
  std::ranges::stable_sort(jobs, {}, [](const RunningJobs::Job* job) {
    return std::pair(job->scheduling->priority, -job->steps_left());
  });
  for (const Jobs& batch : BatchesOf(jobs)) {
    const ModelId model = batch[0]->scheduling->model;
    const ModelTimes& times = models_.at(model);
    const TeamShape shape = PaceOf(batch, ranks).shape;
    seconds += lanes_[lane].SwapSeconds(model, times);
    for (const RunningJobs::Job* job : batch) {
      const Team& team = teams_[job->team];
      if (job->has_started() && !(team.Has(lane) && team.shape() == shape))
        seconds += times.admission_seconds() + job->scheduling->step_cost;
    }
  }
  // A priority has nearly all of the lane while it has jobs. Those step in turn, and the pace rises
  // as they end.
  std::map<Priority, int> taken_steps;
  for (; !jobs.empty(); jobs.pop_back()) {
    const RunningJobs::Job& job = *jobs.back();
    const Priority priority = job.scheduling->priority;
    const int more = job.steps_left() - std::exchange(taken_steps[priority], job.steps_left());
    for (const Jobs& batch : BatchesOf(jobs)) {
      if (more > 0 && batch[0]->scheduling->priority == priority)
        seconds += more * PaceOf(batch, ranks).step_seconds;
    }
    const double alone = job.steps * PaceOf({&job}, 1).step_seconds;
    // However long a lower priority has waited, that takes no ranks from a higher one.
    const int below_top = top_priority_ - static_cast<int>(priority);
    const double age = below_top > 0 ? 0 : absl::ToDoubleSeconds(now_ - job.arrival);
    sum += std::pow((age + seconds) / alone / std::pow(4, below_top), 3);
  }
  return sum;
}

double Regrouping::ChangeBy(const RunningJobs::Job* job, int from, int to,
                            const std::vector<double>& badness) {
  std::vector<int> claims = claims_;
  claims[to] = to;
  if (jobs_[from].size() == 1) claims[from] = kUnclaimed;
  const bool is_cut_anew = claims != claims_;
  double before = 0;
  double after = 0;
  for (int lane = 0; lane < std::ssize(lanes_); ++lane) {
    if (lane != from && lane != to &&
        (!is_cut_anew || jobs_[lane].empty() || FreeRanks(lane, claims) == FreeRanks(lane))) {
      continue;
    }
    Jobs jobs = jobs_[lane];
    if (lane == from) std::erase(jobs, job);
    if (lane == to) jobs.push_back(job);
    before += badness[lane];
    after += Badness(lane, std::move(jobs), FreeRanks(lane, claims));
  }
  return after * (1 + (job->has_started() ? kLeastGainOfTransfer : kRounding)) - before;
}

std::optional<Regrouping::Transfer> Regrouping::BestTransfer() {
  std::vector<double> badness;
  std::vector<int> free_ranks;
  for (int lane = 0; lane < std::ssize(lanes_); ++lane) {
    free_ranks.push_back(FreeRanks(lane));
    badness.push_back(Badness(lane, jobs_[lane], free_ranks.back()));
  }
  std::vector<int> order(lanes_.size());  // The best first.
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {},
                           [&](int lane) { return std::pair(badness[lane], -free_ranks[lane]); });
  const size_t searched = std::min<size_t>(kSearchedLanes, order.size());

  std::optional<Transfer> best;
  double best_change = 0;
  for (const int from : std::span(order).last(searched)) {
    for (const auto& [id, job] : lanes_[from].running.jobs()) {
      if (job.steps_left() == 0 || job.is_pinned()) continue;
      const SchedulingInfo& scheduling = *job.scheduling;
      for (const int to : std::span(order).first(searched)) {
        const Lane& lane = lanes_[to];
        if (to == from || lane.is_awaited || free_ranks[to] == 0) continue;
        const double swap = lane.SwapSeconds(scheduling.model, models_.at(scheduling.model));
        const std::optional<int> job_class = lane.running.ClassFor(scheduling, swap);
        if (!job_class || !lane.HasRoomFor(scheduling, *job_class)) continue;
        const double change = ChangeBy(&job, from, to, badness);
        if (change >= best_change) continue;
        best = {id, to, *job_class};
        best_change = change;
      }
    }
  }
  return best;
}

}  // namespace tessera::server
