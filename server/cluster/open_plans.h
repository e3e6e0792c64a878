#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <absl/time/time.h>

#include "common/topology/teams.h"
#include "server/scheduler/scheduling_info.h"
#include "tessera/worker/v1/worker.pb.h"

namespace tessera::server {

// A plan that every rank of its team has finished.
struct FinishedPlan {
  int team = 0;
  int ranks = 1;
  std::string model_name;  // Empty if it only removed jobs.
  // The first rank's, with the team's largest shares of memory and its longest swap.
  worker::v1::PlanDone report;
  std::vector<ModelId> resident_models;  // On all of the ranks.
};

// The plans that a group has been sent since it started, until their teams have reported them. A
// member is a rank, counted within the group.
class OpenPlans {
 public:
  struct Step {
    Team team;
    std::string model_name;
  };

  explicit OpenPlans(const Layout& layout) : teams_(TeamsOf(layout)) {}

  const Team& team(int index) const { return teams_.at(index); }

  // Numbers the plan. Returns the members that it goes to: its team, and those that its moves
  // leave.
  std::set<int> Add(worker::v1::Plan& plan, std::string model_name);
  bool Awaits(int member, uint64_t sequence) const;
  // Takes a report that it awaits.
  std::optional<FinishedPlan> OnReport(int member, worker::v1::PlanDone report);

  // Time passes only for the plans that have no earlier one before them on any of their members.
  void Age(absl::Duration time);
  absl::Duration LongestWait() const;

  // The next that the member will report.
  std::optional<Step> StepOf(int member) const;

 private:
  struct Open {
    int team = 0;
    std::string model_name;
    bool has_step = false;
    std::set<int> members;
    std::map<int, worker::v1::PlanDone> reports;  // By member.
    absl::Duration waited;
  };

  std::vector<Team> teams_;
  std::map<uint64_t, Open> open_;  // By sequence.
  uint64_t next_sequence_ = 0;
};

}  // namespace tessera::server
