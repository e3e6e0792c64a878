#include "worker/engine/step_loop.h"

#include <utility>

namespace tessera::engine {

StepLoop::StepLoop(Device& device, MarkerTimeline& timeline, Admitter& admitter,
                   const tasks::ImageTask& task, parallel::SplitDenoiser& split,
                   parallel::SplitDecoder* decoder, const Layout& layout)
    : device_(device),
      timeline_(timeline),
      admitter_(admitter),
      task_(task),
      split_(split),
      decoder_(decoder),
      stages_(layout.mesh.pipeline),
      micro_batches_(layout.micro_batch_count()) {}

StepLoop::Issued StepLoop::Issue(const Plan& plan) {
  Issued issued = {.report = {.sequence = plan.sequence}};
  for (const JobId id : plan.removals) {
    if (const auto job = jobs_.find(id); job != jobs_.end()) {
      FinishStepOf(job->second);
      jobs_.erase(job);
    }
  }

  issued.start = device_.Mark();
  for (const Admission& admission : plan.admissions) Admit(admission, issued.report);
  issued.admitted = device_.Mark();

  const std::vector<std::vector<JobId>> batches = BatchesOf(plan);
  const int count = static_cast<int>(batches.size());
  for (const std::vector<JobId>& ids : batches) {
    std::vector<Job*> jobs;
    for (const JobId id : ids) {
      Job& job = jobs_.at(id);
      jobs.push_back(&job);
      issued.report.progress.push_back(
          {id, job.started_steps + 1, job.image.total_steps(), std::exchange(job.warnings, {})});
    }
    StartStep(jobs, /*pieces=*/(micro_batches_ + count - 1) / count);
    issued.report.batch_sizes.push_back(static_cast<int>(jobs.size()));
  }
  issued.stepped = device_.Mark();

  for (const JobProgress& progress : issued.report.progress) {
    const Job& job = jobs_.at(progress.job);
    const bool is_preview = job.image.HasPreviewAfter(progress.completed_steps);
    if (progress.completed_steps < progress.total_steps && !is_preview) continue;
    FinishStepOf(job);
    if (auto picture = Decode(progress.job, job, is_preview ? progress.completed_steps : 0)) {
      issued.pictures.push_back(*std::move(picture));
    }
    if (!is_preview) jobs_.erase(progress.job);
  }
  issued.end = device_.Mark();
  issued.spans = timeline_.Take();
  return issued;
}

void StepLoop::Admit(const Admission& admission, PlanDone& report) {
  const comm::Span span(&timeline_, "admit");
  absl::StatusOr<AdmittedJob> job = admitter_.Admit(admission.request);
  if (job.ok()) {
    jobs_.emplace(admission.job, Job{*std::move(job)});
  } else {
    report.refusals[admission.job] = std::string(job.status().message());
  }
}

std::vector<std::vector<JobId>> StepLoop::BatchesOf(const Plan& plan) const {
  std::vector<std::vector<JobId>> batches;
  for (const std::vector<JobId>& ids : plan.micro_batches) {
    // The coordinator knows LoRAs by name alone, and a file may have been replaced between two
    // jobs.
    std::map<int64_t, std::vector<JobId>> by_loras;
    for (const JobId id : ids) {
      // A job may have finished, or been refused, in a plan that was not yet reported.
      if (jobs_.contains(id)) by_loras[jobs_.at(id).lora_digest].push_back(id);
    }
    for (const auto& [digest, alike] : by_loras) batches.push_back(alike);
  }
  return batches;
}

void StepLoop::StartStep(const std::vector<Job*>& jobs, int pieces) {
  const comm::Span span(&timeline_, "step");
  const bool holds_latents = split_.pipeline().is_first();
  std::vector<parallel::Row*> rows;
  for (Job* job : jobs) {
    FinishStepOf(*job);
    const int step = job->started_steps++;
    const at::Tensor input = holds_latents ? job->image.DenoiserInput(step) : at::Tensor();
    for (parallel::Row& row : job->rows) {
      row.step = step;
      row.timestep = job->image.Timestep(step);
      row.input = input;
      rows.push_back(&row);
    }
  }
  parallel::Prediction prediction =
      split_.denoiser().Start({rows, jobs[0]->image.latent_shape().extent}, pieces);
  if (!holds_latents) return;

  for (Job* job : jobs) job->in_flight = true;
  in_flight_.push_back({jobs, std::move(prediction)});
  // Each later stage may be busy with one micro-batch while this one starts the next.
  if (std::ssize(in_flight_) == stages_) FinishOldestStep();
}

void StepLoop::FinishOldestStep() {
  const InFlight step = std::move(in_flight_.front());
  in_flight_.pop_front();
  const nn::Tensors rows = step.prediction().split(1);
  size_t first_row = 0;
  for (Job* job : step.jobs) {
    job->image.Advance(at::TensorList(rows).slice(first_row, job->rows.size()),
                       job->started_steps - 1);
    job->in_flight = false;
    first_row += job->rows.size();
  }
}

void StepLoop::FinishStepOf(const Job& job) {
  while (job.in_flight) FinishOldestStep();
}

std::optional<StepLoop::Decoded> StepLoop::Decode(JobId id, const Job& job, int preview_steps) {
  const bool is_preview = preview_steps > 0;
  const auto [extent, channels] = is_preview ? job.image.preview_shape() : job.image.latent_shape();
  const at::Tensor latents = split_.pipeline().PassToLastStage(
      is_preview ? job.image.preview_latents() : job.image.latents(),
      {1, extent.height, extent.width, channels});
  if (decoder_ == nullptr) return std::nullopt;
  const comm::Span span(&timeline_, "decode");
  const MarkerPtr start = device_.Mark();
  const at::Tensor picture = decoder_->Decode(task_.DecoderInput(latents));
  if (!picture.defined()) return std::nullopt;
  return Decoded{id,
                 preview_steps,
                 tasks::ImageTask::ToPixels(picture),
                 is_preview ? pictures::Encoding() : job.encoding,
                 start,
                 device_.Mark()};
}

}  // namespace tessera::engine
