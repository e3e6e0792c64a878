// Runs the server's scheduler on a fake clock, with workers that take the planner's times.
//
// It reads one JSON object: `tessera plan --json`'s `steps`, `step_cost` and `max_batch`, one of
// its layouts as `layout`, `gpus`, `admission_seconds`, `message_seconds`, and the rising
// `arrivals` of requests for one image. It prints when each is done. simulate_load.py is its user.
#include <algorithm>
#include <exception>
#include <iostream>
#include <limits>
#include <map>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include "server/scheduler/scheduler.h"

namespace tessera::server {
namespace {

using nlohmann::json;

class Simulator {
 public:
  explicit Simulator(const json& input)
      : layout_(input.at("layout")),
        steps_(input.at("steps")),
        step_cost_(input.at("step_cost")),
        admission_seconds_(input.at("admission_seconds")),
        message_seconds_(input.at("message_seconds")),
        options_({.groups = layout_.at("replicas"),
                  .stages = layout_.at("stages"),
                  .micro_batches = layout_.at("micro_batches"),
                  .max_batch = input.at("max_batch"),
                  .teams = TeamsFor(input)}),
        scheduler_(options_) {
    std::vector<StepTime> projected;
    for (const json& team : layout_.value("projected_teams", json::array())) {
      const StepTime line = {{team.at("cfg"), team.at("bands")},
                             team.at("fixed_seconds"),
                             team.at("seconds_per_cost")};
      projected.push_back(line);
      by_shape_[line.shape] = {line, team.at("decode_seconds")};
    }
    scheduler_.AddModel(0, projected);
    for (int group = 0; group < options_.groups; ++group) scheduler_.OnGroupUp(group);
  }

  std::vector<double> Run(const std::vector<double>& arrivals) {
    std::vector<double> ends(arrivals.size(), std::numeric_limits<double>::quiet_NaN());
    for (JobId next = 0; next < arrivals.size() || !reports_.empty();) {
      if (next < arrivals.size() &&
          (reports_.empty() || arrivals[next] < reports_.begin()->first)) {
        now_ = arrivals[next];
        scheduler_.Submit(
            next++, {.keys = [](int) { return ""; }, .steps = steps_, .step_cost = step_cost_},
            Now());
      } else {
        const auto done = reports_.extract(reports_.begin());
        now_ = done.key();
        scheduler_.OnPlanDone(done.mapped().group, done.mapped().report, Now());
        for (const JobId job : done.mapped().finished) {
          ends[job] = now_;
          scheduler_.OnProgress(job, steps_, steps_);
          scheduler_.Remove(job);
        }
      }
      for (const Plan& plan : scheduler_.TakePlans(Now())) Execute(plan);
    }
    return ends;
  }

 private:
  struct Done {
    int group = 0;
    PlanReport report;
    std::vector<JobId> finished;
  };

  struct TeamTimes {
    StepTime step;
    double decode_seconds = 0;
  };

  static std::vector<Team> TeamsFor(const json& input) {
    const json& layout = input.at("layout");
    if (!layout.at("elastic")) return {};
    const int ranks = input.at("gpus").get<int>() / layout.at("replicas").get<int>();
    return TeamsOf({.mesh = {.patch = ranks}, .elastic = true});
  }

  absl::Time Now() const { return absl::UnixEpoch() + absl::Seconds(now_); }
  Team TeamAt(int index) const { return options_.teams.empty() ? Team() : options_.teams[index]; }

  double StepSeconds(const Plan& plan) const {
    if (!options_.teams.empty()) {
      const auto jobs = static_cast<double>(plan.micro_batches.at(0).size());
      return by_shape_.at(TeamAt(plan.team).shape()).step.At(jobs * step_cost_);
    }
    // A pipeline that is not full is taken to overlap as well as a full one.
    double seconds = 0;
    for (const std::vector<JobId>& batch : plan.micro_batches)
      seconds += layout_.at("projected_plan_seconds").at(batch.size() - 1).get<double>();
    return std::max(seconds / options_.micro_batches,
                    layout_.at("projected_step_seconds").get<double>());
  }

  double DecodeSeconds(const Plan& plan) const {
    if (options_.teams.empty()) return layout_.at("projected_decode_seconds");
    return by_shape_.at(TeamAt(plan.team).shape()).decode_seconds;
  }

  // A rank takes its plans in order, and a team starts one once all its ranks have got to it.
  void Execute(const Plan& plan) {
    const Team team = TeamAt(plan.team);
    std::vector<int> ranks;
    for (int rank = team.first; rank < team.first + team.size; ++rank) ranks.push_back(rank);
    const size_t members = ranks.size();
    for (const Plan::Move& move : plan.moves) {
      const Team from = TeamAt(move.from_team);
      if (!from.Has(team.first) && !team.Has(from.first)) ranks.push_back(from.first);
    }
    double start = now_ + message_seconds_;
    for (const int rank : ranks) start = std::max(start, free_at_[{plan.group, rank}]);

    Done done = {plan.group, {.team = plan.team, .resident_models = {0}}};
    const auto entries = static_cast<double>(plan.admissions.size() + plan.moves.size());
    done.report.admission_seconds = entries * admission_seconds_;
    done.report.step_seconds = StepSeconds(plan);
    double end = start + done.report.admission_seconds + done.report.step_seconds;
    for (const std::vector<JobId>& batch : plan.micro_batches) {
      for (const JobId job : batch) {
        if (++taken_[job] < steps_) continue;
        done.finished.push_back(job);
        end += DecodeSeconds(plan);
      }
    }
    // One that only sends a job's state is held until the team takes it.
    for (size_t i = 0; i < ranks.size(); ++i)
      free_at_[{plan.group, ranks[i]}] = i < members ? end : start;
    reports_.emplace(end + message_seconds_, std::move(done));
  }

  json layout_;
  int steps_;
  double step_cost_;
  double admission_seconds_;
  double message_seconds_;
  Scheduler::Options options_;
  Scheduler scheduler_;
  std::map<TeamShape, TeamTimes> by_shape_;
  double now_ = 0;
  std::map<std::pair<int, int>, double> free_at_;  // By group and rank.
  std::map<JobId, int> taken_;                     // Steps.
  std::multimap<double, Done> reports_;            // By when they arrive.
};

}  // namespace
}  // namespace tessera::server

int main() try {
  const nlohmann::json input = nlohmann::json::parse(std::cin);
  std::cout << nlohmann::json(tessera::server::Simulator(input).Run(input.at("arrivals"))) << "\n";
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
