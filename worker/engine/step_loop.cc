#include "worker/engine/step_loop.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "worker/engine/stage_shape.h"

namespace tessera::engine {

StepLoop::StepLoop(Device& device, GraphCache& graphs, MarkerTimeline& timeline, Admitter& admitter,
                   const tasks::Task& task, parallel::SplitDenoiser& split,
                   parallel::SplitDecoder* decoder, const Layout& layout,
                   const std::optional<planner::StageShape>& shape, Sinks sinks)
    : device_(device),
      graphs_(graphs),
      timeline_(timeline),
      admitter_(admitter),
      task_(task),
      split_(split),
      decoder_(decoder),
      layout_(layout),
      shape_(shape),
      sinks_(std::move(sinks)) {}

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
          {id, job.started_steps + 1, job.state->total_steps(), std::exchange(job.warnings, {})});
    }
    StartStep(jobs, /*pieces=*/(layout_.micro_batch_count() + count - 1) / count);
    issued.report.batch_sizes.push_back(static_cast<int>(jobs.size()));
  }
  issued.stepped = device_.Mark();

  for (const JobProgress& progress : issued.report.progress) {
    Job& job = jobs_.at(progress.job);
    const bool is_finished = progress.completed_steps == progress.total_steps;
    const std::optional<tasks::Job::Shape> shape =
        job.state->ShapeToDecode(progress.completed_steps);
    if (is_finished || shape) FinishStepOf(job);
    if (shape) Decode(job, *shape);
    if (is_finished) jobs_.erase(progress.job);
  }
  issued.end = device_.Mark();
  issued.spans = timeline_.Take();
  return issued;
}

void StepLoop::Admit(const Admission& admission, PlanDone& report) {
  const comm::Span span(&timeline_, "admit");
  tasks::Request request = admission.request;
  const planner::MemoryPlan memory =
      shape_ ? planner::PlanMemory(*shape_, layout_, ShapeOfJob(request)) : planner::MemoryPlan();
  request.encoder_tile_values = memory.encoder_tile_values;
  MakeRoomFor(std::max(memory.admission_bytes, memory.step_bytes));
  absl::StatusOr<AdmittedJob> job = admitter_.Admit(request, admission.lora_hold);
  if (job.ok()) {
    if (!job->lora_hold.versions.empty()) report.lora_holds.push_back(job->lora_hold);
    jobs_.emplace(admission.job, Job{*std::move(job), admission.job, memory});
  } else {
    report.refusals[admission.job] = std::string(job.status().message());
    if (absl::IsAborted(job.status())) report.aborted.push_back(admission.job);
  }
}

std::vector<std::vector<JobId>> StepLoop::BatchesOf(const Plan& plan) const {
  std::vector<std::vector<JobId>> batches;
  for (const std::vector<JobId>& ids : plan.micro_batches) {
    // The scheduler knows neither how many tokens a prompt has, nor which version of a LoRA a
    // request has. It leaves cached steps in any batch, since they are short.
    std::map<std::array<int64_t, 4>, std::vector<JobId>> by_kind;
    for (const JobId id : ids) {
      // A job may have finished, or been refused, in a plan that was not yet reported.
      if (!jobs_.contains(id)) continue;
      const Job& job = jobs_.at(id);
      const Extent extent = job.state->ExtentAt(job.started_steps);
      const int cached = job.rows[0].ReusesDeepAt(job.started_steps) ? 1 : 0;
      by_kind[{job.lora_digest, extent.height, extent.width, cached}].push_back(id);
    }
    for (const auto& [kind, alike] : by_kind) batches.push_back(alike);
  }
  return batches;
}

void StepLoop::StartStep(const std::vector<Job*>& jobs, int pieces) {
  const comm::Span span(&timeline_, "step");
  const bool starts = split_.pipeline().is_first();
  std::vector<parallel::Row*> rows;
  for (Job* job : jobs) {
    FinishStepOf(*job);
    const int step = job->started_steps++;
    const at::Tensor input = starts ? job->state->Input(step) : at::Tensor();
    for (parallel::Row& row : job->rows) {
      row.step = step;
      row.timestep = job->state->Timestep(step);
      row.input = input;
      rows.push_back(&row);
    }
  }
  if (rows[0]->adapter) rows[0]->adapter->Reclaim();
  parallel::Prediction prediction =
      split_.denoiser().Start({rows, jobs[0]->state->ExtentAt(rows[0]->step)}, pieces);
  if (!starts) return;

  for (Job* job : jobs) job->in_flight = true;
  in_flight_.push_back({jobs, std::move(prediction)});
  // Each later stage may be busy with one micro-batch while this one starts the next.
  if (std::ssize(in_flight_) == layout_.mesh.pipeline) FinishOldestStep();
}

void StepLoop::FinishOldestStep() {
  const InFlight step = std::move(in_flight_.front());
  in_flight_.pop_front();
  const nn::Tensors rows = task_.Predict(step.prediction()).split(1);
  size_t first_row = 0;
  for (Job* job : step.jobs) {
    std::optional<tasks::Piece> piece = job->state->Advance(
        at::TensorList(rows).slice(first_row, job->rows.size()), job->started_steps - 1);
    if (piece) sinks_.piece(job->id, *std::move(piece));
    job->in_flight = false;
    first_row += job->rows.size();
  }
}

void StepLoop::FinishStepOf(const Job& job) {
  while (job.in_flight) FinishOldestStep();
}

void StepLoop::MakeRoomFor(int64_t bytes) {
  if (!shape_ || graphs_.AgreedBytes() + bytes <= shape_->room_bytes) return;
  const MarkerPtr now = device_.Mark();
  now->AwaitSecondsSince(*now);
  graphs_.DropIdle();
}

void StepLoop::Decode(Job& job, const tasks::Job::Shape& shape) {
  const at::Tensor latents = split_.pipeline().PassToLastStage(
      job.state->LatentsToDecode(job.started_steps),
      {shape.frames, shape.extent.height, shape.extent.width, shape.channels});
  if (decoder_ == nullptr) return;
  const comm::Span span(&timeline_, "decode");
  const bool is_preview = job.started_steps < job.state->total_steps();
  if (!is_preview) {
    job.rows.clear();  // Their stale cache goes, and their graph is idle.
    MakeRoomFor(job.memory.decoding_bytes);
  }
  Frames frames = {.job = job.id,
                   .preview_steps = is_preview ? job.started_steps : 0,
                   .encoding = is_preview ? media::Encoding() : job.encoding,
                   .start = device_.Mark()};
  const auto send = [&](const at::Tensor& decoded) {
    frames.Download(decoded, device_);
    sinks_.frames(frames);
    frames.first += static_cast<int>(decoded.size(0));
  };
  decoder_->Decode(task_.DecoderInput(latents), send, job.memory.decoder_tile_values);
}

}  // namespace tessera::engine
