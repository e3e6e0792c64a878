#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "common/topology/layout.h"
#include "common/topology/planner/memory.h"
#include "worker/engine/admission.h"
#include "worker/engine/device.h"
#include "worker/engine/frames.h"
#include "worker/engine/messages.h"
#include "worker/engine/rank_teams.h"
#include "worker/parallel/split_decoder.h"
#include "worker/parallel/split_denoiser.h"

namespace tessera::engine {

// Holds the jobs of one model on one team, and issues each plan's work to the device. What it does
// depends on the plans alone, never on timing, so the team's ranks stay in step without talking.
class StepLoop final : public RankTeam::User {
 public:
  // Called within Issue, as soon as there is something to send.
  struct Sinks {
    std::function<void(Frames)> frames;
    std::function<void(tasks::Piece)> piece;
  };

  // A plan whose work is queued on the device, but perhaps not done.
  struct Issued {
    PlanDone report;  // Without its times and usage.
    MarkerPtr start, admitted, stepped, end;

    std::vector<MarkerTimeline::Entry> spans;
  };

  // `decoder` is null except on the last pipeline stage of a model that has one. `shape` is
  // set before the first plan, unless the model makes text.
  StepLoop(RankTeams& teams, RankTeam& team, const tasks::Task& task, tasks::LoraLibrary* loras,
           Backbones& backbones, parallel::SplitDecoder* decoder, const Layout& layout,
           const std::optional<planner::StageShape>& shape, Sinks sinks);
  StepLoop(const StepLoop&) = delete;
  ~StepLoop() override;

  // All of the plan but its removals. `arrivals` has the jobs of its moves.
  Issued Issue(const Plan& plan, std::map<JobId, MovedJob> arrivals = {});
  // Gives up a job that leaves the team, if it has it.
  std::optional<MovedJob> Release(JobId id);
  // Whether such a job would fit in memory alone.
  bool HasRoomFor(const JobSpec& spec) const;

  bool has_jobs() const override { return !jobs_.empty(); }
  void Remove(JobId id) override;
  void FinishSteps() override;
  void ForgetAdapters() override { admitter_.ForgetAdapters(); }

 private:
  struct Job : AdmittedJob {
    JobId id = 0;
    planner::MemoryPlan memory;
    int64_t coming_bytes = 0;  // By which its step grows after the first phase.
    int started_steps = 0;
    bool in_flight = false;  // The task has not had the latest step's prediction.
  };

  // A micro-batch that is still in the later stages of the pipeline.
  struct InFlight {
    std::vector<Job*> jobs;
    // One for each pass, with the places of its rows among all of the jobs'.
    std::vector<std::pair<parallel::Prediction, std::vector<size_t>>> predictions;
  };

  // The share of the room by which the jobs' steps are planned to grow in their later phases. The
  // scheduler counts each job at its largest, and must not learn from a first pass that that is
  // little.
  double ComingMemoryShare() const;
  void Admit(const Admission& admission, PlanDone& report, MovedJob* moved = nullptr);
  // For the job's next step, one for each row.
  static std::vector<std::string> KeysOf(const Job& job);
  std::vector<std::vector<Job*>> BatchesOf(const Plan& plan);
  void StartStep(const std::vector<Job*>& jobs, int pieces);
  parallel::SplitDenoiser& SplitOf(const Job& job) { return backbones_.at(job.backbone()); }
  void FinishOldestStep();
  void FinishStepOf(const Job& job);
  void Decode(Job& job, const tasks::Job::Shape& shape);
  // Drops the idle graphs if they leave less than `bytes` of the room.
  void MakeRoomFor(int64_t bytes);

  RankTeams& teams_;
  RankTeam& team_;
  Device& device_;
  GraphCache& graphs_;
  MarkerTimeline& timeline_;
  Admitter admitter_;
  const tasks::Task& task_;
  Backbones& backbones_;
  parallel::SplitDecoder* decoder_;
  Layout layout_;
  const std::optional<planner::StageShape>& shape_;
  Sinks sinks_;
  std::map<JobId, Job> jobs_;
  std::deque<InFlight> in_flight_;
  bool has_issued_ = false;
};

}  // namespace tessera::engine
