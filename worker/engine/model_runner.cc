#include "worker/engine/model_runner.h"

#include <utility>

namespace tessera::engine {

ModelRunner::ModelRunner(RankTeams& teams, std::list<TeamNetworks>& networks,
                         const tasks::Task& task, tasks::LoraLibrary* loras,
                         const std::optional<planner::StageShape>& shape,
                         const StepLoop::Sinks& sinks)
    : teams_(teams) {
  for (TeamNetworks& own : networks) {
    // Every rank of the first stage makes the same pieces, and one speaks for them.
    const StepLoop::Sinks filtered = {
        .frames =
            [this, send = sinks.frames](Frames frames) {
              if (!drops_frames_) send(std::move(frames));
            },
        .piece =
            [speaks = own.team.is_first(), send = sinks.piece](tasks::Piece piece) {
              if (speaks) send(std::move(piece));
            }};
    loops_.try_emplace(own.team.index(), teams, own.team, task, loras, own.backbones,
                       own.decoder.get(), own.layout, shape, filtered);
  }
}

std::optional<StepLoop::Issued> ModelRunner::Issue(const Plan& plan) {
  if (!teams_.Has(plan.team)) return std::nullopt;
  return loops_.at(plan.team).Issue(plan);
}

// The teams of the whole group, which take a lone request, and the single ranks.
void ModelRunner::WarmUp(const JobSpec& spec) {
  constexpr JobId kJob = 0;
  drops_frames_ = true;
  for (auto& [team, loop] : loops_) {
    const int size = teams_.TeamAt(team).size;
    if (size != 1 && size != teams_.TeamAt(0).size) continue;
    Plan plan = {.admissions = {{kJob, std::make_shared<JobSpec>(spec)}},
                 .micro_batches = {{kJob}},
                 .team = team};
    // A job is gone after its last step.
    for (bool has_job = true; has_job; plan.admissions.clear()) {
      const StepLoop::Issued issued = loop.Issue(plan);
      issued.end->AwaitSecondsSince(*issued.start);
      has_job = !issued.report.progress.empty();
    }
  }
  drops_frames_ = false;
  teams_.TakeTraffic();
}

}  // namespace tessera::engine
