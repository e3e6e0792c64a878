// The part of Scheduler that turns the lanes' jobs into plans, and learns from the reports.
#include <algorithm>
#include <utility>

#include "server/scheduler/scheduler.h"

namespace tessera::server {

std::vector<Plan> Scheduler::TakePlans(absl::Time now) {
  std::vector<Plan> plans;
  const auto issue_removals = [&](int group, int team) {
    Issue(plans.emplace_back(Plan{.group = group, .team = team}), kNoLane, now);
  };
  AssignSlots(now);
  for (int group = 0; group < options_.groups; ++group) {
    const auto& removals = groups_[group].removals;
    // They need no credit, which a team whose ranks have other work might never get.
    while (is_elastic() && !removals.empty()) issue_removals(group, removals.begin()->first);
  }
  // A plan that ends a job frees a slot, and in an elastic group perhaps ranks.
  for (bool again = true; std::exchange(again, false);) {
    for (int group = 0; is_elastic() && group < options_.groups; ++group) Regroup(group, now);
    for (int lane = 0; lane < std::ssize(lanes_) && !again; ++lane) {
      while (!again) {
        std::optional<Plan> plan = NextPlan(lane, now);
        if (!plan) break;
        again = Issue(*plan, lane, now).ending_cost > 0;
        plans.push_back(*std::move(plan));
      }
    }
    if (again) AssignSlots(now);
  }
  for (int group = 0; group < options_.groups; ++group) {
    if (!groups_[group].removals.empty() && HasCredit(group, 0)) issue_removals(group, 0);
  }
  return plans;
}

// The workers hear of a transfer with the job's next step.
void Scheduler::Regroup(int group, absl::Time now) {
  constexpr int kStepsBetweenRegroupings = 8;
  if (groups_[group].plans_until_regrouping > 0) return;
  const std::span<Lane> lanes = LanesOf(group);
  groups_[group].plans_until_regrouping = kStepsBetweenRegroupings * teams_[0].size;
  if (HasExclusiveJob(group)) return;
  for (int most = 2 * teams_[0].size; most > 0; --most) {
    const std::optional<Regrouping::Transfer> transfer = RegroupingOf(group, now).BestTransfer();
    if (!transfer) return;
    const auto [job, to, job_class] = *transfer;
    Lane& from = lanes_[std::exchange(jobs_.at(job).lane, group * teams_[0].size + to)];
    lanes[to].running.Add(job, from.running.jobs().at(job), job_class);
    from.running.Erase(job);
    if (from.reservation) from.reservation->Forget(job);
  }
}

// A plan for each stage to work on, and one waiting, so that no device idles for a round trip.
bool Scheduler::HasCredit(int group, int team) const {
  return std::ranges::all_of(LanesOf(group, team), [&](const Lane& lane) {
    return lane.unreported_plans <= options_.stages;
  });
}

std::optional<Plan> Scheduler::NextPlan(int index, absl::Time now) const {
  const Lane& lane = lanes_[index];
  if (lane.unreported_plans > options_.stages) return std::nullopt;
  Plan plan = {.group = GroupOf(index)};
  plan.micro_batches = lane.running.NextTurn([&](const RunningJobs::Job& job) {
    // The others go on while one that has come from another lane finishes its steps there.
    const bool is_elsewhere = job.unreported_steps > 0 && !teams_[job.team].Has(MemberOf(index));
    return !is_elsewhere && lane.MayChangeModelFor(job);
  });
  if (plan.micro_batches.empty()) return std::nullopt;
  plan.model = lane.running.jobs().at(plan.micro_batches[0][0]).scheduling->model;
  if (!is_elastic()) return plan;

  // Layout::Validate allows an elastic group only one micro-batch.
  Regrouping::Jobs jobs;
  for (const JobId id : plan.micro_batches[0]) jobs.push_back(&lane.running.jobs().at(id));
  const std::optional<int> team = RegroupingOf(plan.group, now).ChooseTeam(MemberOf(index), jobs);
  if (!team) return std::nullopt;
  plan.team = *team;
  const bool must_settle = std::ranges::any_of(jobs, [&](const RunningJobs::Job* job) {
    return job->team != plan.team && job->unreported_steps > 0;
  });
  if (must_settle || !HasCredit(plan.group, plan.team)) return std::nullopt;
  return plan;
}

const Scheduler::Outstanding& Scheduler::Issue(Plan& plan, int index, absl::Time now) {
  Group& group = groups_[plan.group];
  if (auto removals = group.removals.extract(plan.team))
    plan.removals = std::move(removals.mapped());
  if (group.removals.empty()) group.models_of_removals.clear();
  for (Lane& lane : LanesOf(plan.group, plan.team)) ++lane.unreported_plans;
  Outstanding& outstanding =
      group.outstanding[plan.team].emplace_back(Outstanding{.lane = index, .model = plan.model});
  if (index == kNoLane) return outstanding;

  Lane& lane = lanes_[index];
  outstanding.changes_model = std::exchange(lane.model, plan.model) != plan.model;
  if (outstanding.changes_model) lane.model_seconds = 0;
  for (const std::vector<JobId>& batch : plan.micro_batches)
    outstanding.jobs.insert(outstanding.jobs.end(), batch.begin(), batch.end());
  bool is_even = true;  // Step caches and second passes make some steps dearer than others.
  for (const JobId id : outstanding.jobs) {
    const RunningJobs::Job& job = lane.running.jobs().at(id);
    const SchedulingInfo& scheduling = *job.scheduling;
    if (!job.has_started()) {
      plan.admissions.push_back({id, now - jobs_.at(id).waiting_since});
    } else if (job.team != plan.team) {
      plan.moves.push_back({id, job.team});
    }
    if (lane.reservation) lane.reservation->RecordStep(id, scheduling.step_cost);
    if (job.steps_left() == 1)
      outstanding.ending_cost = std::max(outstanding.ending_cost, scheduling.memory_cost());
    outstanding.timed_cost += scheduling.step_cost;
    is_even = is_even && scheduling.can_move && scheduling.memory_cost() == scheduling.step_cost;
  }
  outstanding.entries = static_cast<int>(plan.admissions.size() + plan.moves.size());
  if (!is_even || outstanding.entries > 0) outstanding.timed_cost = 0;

  for (const auto& [id, job] : lane.running.jobs()) {
    const bool is_held =
        (job.has_started() && job.steps_left() > 0) || std::ranges::count(outstanding.jobs, id) > 0;
    if (!is_held || job.scheduling->model != plan.model) continue;
    outstanding.load += job.scheduling->memory_cost();
    outstanding.largest_cost = std::max(outstanding.largest_cost, job.scheduling->memory_cost());
  }
  lane.running.Take(plan.micro_batches, plan.team);
  int& countdown = group.plans_until_regrouping;
  countdown = outstanding.ending_cost > 0 ? 0 : std::max(0, countdown - 1);
  return outstanding;
}

void Scheduler::OnPlanDone(int group, const PlanReport& report, absl::Time now) {
  auto& outstanding = groups_[group].outstanding;
  std::deque<Outstanding>& of_team = outstanding.at(report.team);
  const Outstanding plan = std::move(of_team.front());
  of_team.pop_front();
  if (of_team.empty()) outstanding.erase(report.team);
  for (Lane& lane : LanesOf(group, report.team)) {
    --lane.unreported_plans;
    lane.held_share = report.held_memory_share;
    lane.resident = {report.resident_models.begin(), report.resident_models.end()};
  }
  for (const JobId id : plan.jobs) {
    if (const auto job = jobs_.find(id); job != jobs_.end())
      lanes_[job->second.lane].running.OnStepReported(id);
  }
  const auto model = models_.find(plan.model);
  if (plan.lane == kNoLane || model == models_.end()) return;

  Lane& lane = lanes_[plan.lane];
  const Team& team = teams_[report.team];
  // What a rank takes as one of a team says too little of what it would alone.
  if (team.size == 1)
    lane.memory[plan.model].Record(plan.load, report.memory_share, plan.ending_cost);
  if (plan.changes_model) lane.swap_seconds = report.swap_seconds;
  if (plan.model == lane.model) lane.model_seconds += report.step_seconds;
  ModelTimes& times = model->second;
  if (report.swap_seconds > 0) times.RecordSwap(report.swap_seconds);
  if (!is_elastic() || !options_.measures_steps) return;
  if (plan.entries > 0) times.RecordAdmission(report.admission_seconds / plan.entries);
  if (plan.timed_cost > 0)
    times.RecordStep(team.shape(), plan.timed_cost, report.step_seconds, now);
}

}  // namespace tessera::server
