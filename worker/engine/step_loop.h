#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "common/layout.h"
#include "worker/engine/admission.h"
#include "worker/engine/device.h"
#include "worker/engine/marker_timeline.h"
#include "worker/engine/messages.h"
#include "worker/parallel/split_decoder.h"
#include "worker/parallel/split_denoiser.h"
#include "worker/tasks/image_task.h"

namespace tessera::engine {

// Holds a rank's jobs and issues each plan's work to the device. What it does depends on the plans
// alone, never on timing, so the ranks of a group stay in step without talking.
class StepLoop {
 public:
  struct Decoded {
    JobId job;
    int preview_steps;  // 0 for the finished picture.
    tasks::Pixels pixels;
    pictures::Encoding encoding;
    MarkerPtr start, end;
  };

  // A plan whose work is queued on the device, but perhaps not done.
  struct Issued {
    PlanDone report;  // Without its times and usage.
    MarkerPtr start, admitted, stepped, end;
    std::vector<Decoded> pictures;
    std::vector<MarkerTimeline::Entry> spans;
  };

  // `decoder` is null except on the last pipeline stage.
  StepLoop(Device& device, MarkerTimeline& timeline, Admitter& admitter,
           const tasks::ImageTask& task, parallel::SplitDenoiser& split,
           parallel::SplitDecoder* decoder, const Layout& layout);

  Issued Issue(const Plan& plan);

 private:
  struct Job : AdmittedJob {
    int started_steps = 0;
    bool in_flight = false;  // The sampler has not had the latest step's prediction.
  };

  // A micro-batch that is still in the later stages of the pipeline.
  struct InFlight {
    std::vector<Job*> jobs;
    parallel::Prediction prediction;
  };

  void Admit(const Admission& admission, PlanDone& report);
  std::vector<std::vector<JobId>> BatchesOf(const Plan& plan) const;
  void StartStep(const std::vector<Job*>& jobs, int pieces);
  void FinishOldestStep();
  void FinishStepOf(const Job& job);
  std::optional<Decoded> Decode(JobId id, const Job& job, int preview_steps);

  Device& device_;
  MarkerTimeline& timeline_;
  Admitter& admitter_;
  const tasks::ImageTask& task_;
  parallel::SplitDenoiser& split_;
  parallel::SplitDecoder* decoder_;
  int stages_;
  int micro_batches_;
  std::map<JobId, Job> jobs_;
  std::deque<InFlight> in_flight_;
};

}  // namespace tessera::engine
