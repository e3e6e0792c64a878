#include "server/cluster/open_plans.h"

#include <algorithm>
#include <utility>

namespace tessera::server {

std::set<int> OpenPlans::Add(worker::v1::Plan& plan, std::string model_name) {
  plan.set_sequence(next_sequence_++);
  Open& open = open_[plan.sequence()] = {.team = plan.team(),
                                         .model_name = std::move(model_name),
                                         .has_step = !plan.micro_batches().empty()};
  const auto involve = [&](const Team& team) {
    for (int i = 0; i < team.size; ++i) open.members.insert(team.first + i);
  };
  involve(team(plan.team()));
  for (const worker::v1::Move& move : plan.moves()) involve(team(move.from_team()));
  return open.members;
}

bool OpenPlans::Awaits(int member, uint64_t sequence) const {
  const auto plan = open_.find(sequence);
  return plan != open_.end() && team(plan->second.team).Has(member) &&
         !plan->second.reports.contains(member);
}

std::optional<FinishedPlan> OpenPlans::OnReport(int member, worker::v1::PlanDone report) {
  const uint64_t sequence = report.sequence();
  Open& open = open_.at(sequence);
  open.reports[member] = std::move(report);
  const int ranks = team(open.team).size;
  if (std::ssize(open.reports) < ranks) return std::nullopt;

  FinishedPlan plan = {open.team, ranks, std::move(open.model_name),
                       std::move(open.reports.extract(open.reports.begin()).mapped())};
  worker::v1::PlanDone& first = plan.report;
  plan.resident_models.assign(first.usage().resident_models().begin(),
                              first.usage().resident_models().end());
  for (const auto& [other, own] : open.reports) {
    first.set_memory_share(std::max(first.memory_share(), own.memory_share()));
    first.set_held_memory_share(std::max(first.held_memory_share(), own.held_memory_share()));
    first.set_swap_seconds(std::max(first.swap_seconds(), own.swap_seconds()));
    // The rank of an elastic team that came last has not waited for the others' earlier work.
    if (teams_.size() > 1) {
      first.set_step_seconds(std::min(first.step_seconds(), own.step_seconds()));
      first.set_text_encode_seconds(
          std::min(first.text_encode_seconds(), own.text_encode_seconds()));
    }
    std::erase_if(plan.resident_models, [&resident = own.usage().resident_models()](ModelId model) {
      return std::ranges::count(resident, model) == 0;
    });
  }
  open_.erase(sequence);
  return plan;
}

void OpenPlans::Age(absl::Duration time) {
  std::set<int> busy;
  for (auto& [sequence, plan] : open_) {
    const size_t before = busy.size();
    busy.insert(plan.members.begin(), plan.members.end());
    if (busy.size() == before + plan.members.size()) plan.waited += time;
  }
}

absl::Duration OpenPlans::LongestWait() const {
  absl::Duration longest;
  for (const auto& [sequence, plan] : open_) longest = std::max(longest, plan.waited);
  return longest;
}

std::optional<OpenPlans::Step> OpenPlans::StepOf(int member) const {
  for (const auto& [sequence, plan] : open_) {
    if (plan.has_step && Awaits(member, sequence)) return Step{team(plan.team), plan.model_name};
  }
  return std::nullopt;
}

}  // namespace tessera::server
