#include "worker/engine/model_runner.h"

#include <utility>

#include "worker/engine/moves.h"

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
  // All transfers come first, so that no sender waits while prompts are encoded.
  std::map<JobId, MovedJob> arrivals;
  for (const Move& move : plan.moves) {
    const JobId id = move.admission.job;
    const bool had = teams_.Has(move.from_team);
    if (!had && !teams_.Has(plan.team)) continue;
    std::optional<MovedJob> job =
        CarryJob(teams_, teams_.TeamAt(move.from_team), teams_.TeamAt(plan.team),
                 had ? LoopOf(move.from_team).Release(id) : std::nullopt);
    if (job) arrivals.emplace(id, *std::move(job));
  }
  if (!teams_.Has(plan.team)) return std::nullopt;
  // Removals may be of another model's jobs, on a team that cannot run this one. They are done, and
  // any loop can report that.
  StepLoop& loop = plan.only_removes() ? loops_.begin()->second : LoopOf(plan.team);
  return loop.Issue(plan, std::move(arrivals));
}

StepLoop& ModelRunner::LoopOf(int team) {
  const auto found = loops_.find(team);
  TORCH_CHECK(found != loops_.end(), "a team of ", teams_.TeamAt(team).size,
              " ranks cannot run this model");
  return found->second;
}

// The teams of the whole group, which take a lone request, and single ranks if it fits there.
void ModelRunner::WarmUp(const JobSpec& spec) {
  constexpr JobId kJob = 0;
  drops_frames_ = true;
  for (auto& [team, loop] : loops_) {
    const int size = teams_.TeamAt(team).size;
    if (size != teams_.TeamAt(0).size && (size != 1 || !loop.HasRoomFor(spec))) continue;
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
