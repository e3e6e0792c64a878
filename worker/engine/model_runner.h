#pragma once

#include <list>
#include <map>
#include <memory>
#include <optional>

#include "worker/engine/rank_teams.h"
#include "worker/engine/step_loop.h"

namespace tessera::engine {

// A rank's share of a model's networks, as one of its teams splits them.
struct TeamNetworks {
  RankTeam& team;
  Layout layout;
  Backbones& backbones;
  std::unique_ptr<parallel::SplitDecoder> decoder;  // Only on the last stage, if the model has one.
};

// Runs one model's plans on any of a rank's teams. It may be made on any thread. Once it has been
// given a plan, use and destroy it on the thread that issues the device's work.
class ModelRunner {
 public:
  // All but `sinks` outlive it. `loras` is null without a folder. See StepLoop for `shape`.
  ModelRunner(RankTeams& teams, std::list<TeamNetworks>& networks, const tasks::Task& task,
              tasks::LoraLibrary* loras, const std::optional<planner::StageShape>& shape,
              const StepLoop::Sinks& sinks);
  ModelRunner(const ModelRunner&) = delete;

  // After RankTeams::BeginPlan. A rank outside the plan's team only gives up the jobs that move,
  // for which it needs no weights, and has nothing to report.
  std::optional<StepLoop::Issued> Issue(const Plan& plan);

  // Makes images that go nowhere and count in no metric, so that the libraries have chosen their
  // algorithms and the graphs are recorded. All ranks of the group call it together.
  void WarmUp(const JobSpec& spec);

 private:
  StepLoop& LoopOf(int team);

  RankTeams& teams_;
  bool drops_frames_ = false;
  std::map<int, StepLoop> loops_;  // By team.
};

}  // namespace tessera::engine
