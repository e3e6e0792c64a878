#include "worker/engine/step_loop.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

namespace tessera::engine {

StepLoop::StepLoop(RankTeams& teams, RankTeam& team, const tasks::Task& task,
                   tasks::LoraLibrary* loras, Backbones& backbones, parallel::SplitDecoder* decoder,
                   const Layout& layout, const std::optional<planner::StageShape>& shape,
                   Sinks sinks)
    : teams_(teams),
      team_(team),
      device_(teams.device()),
      graphs_(team.graphs()),
      timeline_(teams.timeline()),
      admitter_(loras, team.index(), task, backbones, team.links(layout), layout, device_.id(),
                teams.is_elastic()),
      task_(task),
      backbones_(backbones),
      decoder_(decoder),
      layout_(layout),
      shape_(shape),
      sinks_(std::move(sinks)) {}

StepLoop::~StepLoop() {
  if (has_issued_) team_.RemoveUser(*this);
}

void StepLoop::Remove(JobId id) {
  if (const auto job = jobs_.find(id); job != jobs_.end()) {
    FinishStepOf(job->second);
    jobs_.erase(job);
  }
}

void StepLoop::FinishSteps() {
  while (!in_flight_.empty()) FinishOldestStep();
}

std::optional<MovedJob> StepLoop::Release(JobId id) {
  const auto found = jobs_.find(id);
  if (found == jobs_.end()) return std::nullopt;
  Job& job = found->second;
  FinishStepOf(job);
  MovedJob moved = {.completed_steps = job.started_steps, .spec = job.spec};
  // Hints are of the whole image, whatever the team.
  if (job.state->Locate(job.started_steps).first == job.phase)
    moved.controls = job.rows[0].controls;
  for (parallel::ControlInput& control : moved.controls) control.row.reset();
  moved.state = std::move(job.state);
  jobs_.erase(found);
  return moved;
}

bool StepLoop::HasRoomFor(const JobSpec& spec) const {
  return !shape_ ||
         planner::PlanMemory(*shape_, layout_, ShapeOf(spec)).peak_bytes() <= shape_->room_bytes;
}

StepLoop::Issued StepLoop::Issue(const Plan& plan, std::map<JobId, MovedJob> arrivals) {
  if (!std::exchange(has_issued_, true)) team_.AddUser(*this);
  teams_.Prepare(team_, plan);
  Issued issued = {.report = {.sequence = plan.sequence}};
  issued.start = device_.Mark();
  for (const Move& move : plan.moves) {
    auto arrival = arrivals.extract(move.admission.job);
    if (!arrival) continue;
    Admission admission = move.admission;
    if (!admission.spec) admission.spec = arrival.mapped().spec;
    TORCH_CHECK(admission.spec, "job ", admission.job, " moves to a rank that lacks its spec");
    Admit(admission, issued.report, &arrival.mapped());
  }
  for (const Admission& admission : plan.admissions) Admit(admission, issued.report);
  issued.admitted = device_.Mark();

  const std::vector<std::vector<Job*>> batches = BatchesOf(plan);
  const int count = static_cast<int>(batches.size());
  for (const std::vector<Job*>& jobs : batches) {
    for (Job* job : jobs) {
      issued.report.progress.push_back({job->id, job->started_steps + 1, job->state->total_steps(),
                                        std::exchange(job->warnings, {})});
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
  // An idle team's ranks may differ in what they have forgotten, and would evict different graphs.
  if (!teams_.is_elastic() || !batches.empty()) graphs_.EndPlan();
  const MemoryShares shares = device_.TakeMemoryShares();
  issued.report.memory_share = shares.plan + ComingMemoryShare();
  issued.report.held_memory_share = shares.held;
  return issued;
}

double StepLoop::ComingMemoryShare() const {
  int64_t bytes = 0;
  for (const auto& [id, job] : jobs_) bytes += job.phase == 0 ? job.coming_bytes : 0;
  return bytes == 0 ? 0
                    : static_cast<double>(bytes) / static_cast<double>(shape_.value().room_bytes);
}

void StepLoop::Admit(const Admission& admission, PlanDone& report, MovedJob* moved) {
  const comm::Span span(&timeline_, "admit");
  const planner::MemoryPlan memory =
      shape_ ? planner::PlanMemory(*shape_, layout_, ShapeOf(*admission.spec))
             : planner::MemoryPlan();
  MakeRoomFor(std::max(memory.admission_bytes, memory.step_bytes));
  absl::StatusOr<AdmittedJob> job = admitter_.Admit(admission, memory.encoder_tile_values, moved);
  if (job.ok()) {
    if (!job->loras.versions.empty())
      report.lora_holds.push_back({admission.lora_hold.request, job->loras.versions});
    int64_t coming_bytes = 0;
    if (shape_ && job->state->phases().size() > 1) {
      planner::JobShape first = ShapeOf(*admission.spec);
      first.size = job->state->phases()[0].size;
      first.is_refined = false;
      coming_bytes = std::max<int64_t>(
          0, memory.step_bytes - planner::PlanMemory(*shape_, layout_, first).step_bytes);
    }
    jobs_.emplace(admission.job, Job{*std::move(job), admission.job, memory, coming_bytes,
                                     moved != nullptr ? moved->completed_steps : 0});
  } else {
    report.refusals[admission.job] = std::string(job.status().message());
    if (absl::IsAborted(job.status())) report.aborted.push_back(admission.job);
  }
}

std::vector<std::string> StepLoop::KeysOf(const Job& job) {
  const int step = job.state->Locate(job.started_steps).second;
  const Extent input = job.state->ExtentAt(job.started_steps);
  std::vector<std::string> keys;
  keys.reserve(job.rows.size());
  for (const parallel::Row& row : job.rows)
    keys.push_back(
        job.batch_key.At(step, {job.backbone(), input, row.conditioning, job.loras.digest}));
  return keys;
}

std::vector<std::vector<StepLoop::Job*>> StepLoop::BatchesOf(const Plan& plan) {
  std::vector<std::vector<Job*>> batches;
  for (const std::vector<JobId>& ids : plan.micro_batches) {
    std::map<std::set<std::string>, std::vector<Job*>> by_keys;
    for (const JobId id : ids) {
      // A job may have finished, or been refused, in a plan that was not yet reported.
      if (!jobs_.contains(id)) continue;
      Job& job = jobs_.at(id);
      if (job.state->Locate(job.started_steps).first > job.phase) {
        FinishStepOf(job);
        job.rows.clear();  // Their stale cache goes, and their graph is idle.
        MakeRoomFor(std::max(job.memory.admission_bytes, job.memory.step_bytes));
        admitter_.EnterNextPhase(job, job.memory.encoder_tile_values);
      }
      const std::vector<std::string> keys = KeysOf(job);
      by_keys[{keys.begin(), keys.end()}].push_back(&job);
    }
    for (const auto& [keys, alike] : by_keys) batches.push_back(alike);
  }
  return batches;
}

// A job's prompt and negative prompt may differ in shape, and then take a pass each. Both start
// before either is waited for, so that the ranks of a CFG split work side by side.
void StepLoop::StartStep(const std::vector<Job*>& jobs, int pieces) {
  const comm::Span span(&timeline_, "step");
  parallel::SplitDenoiser& split = SplitOf(*jobs[0]);
  const bool starts = split.pipeline().is_first();
  const Extent extent = jobs[0]->state->ExtentAt(jobs[0]->started_steps);
  std::map<std::string, std::pair<std::vector<parallel::Row*>, std::vector<size_t>>> passes;
  size_t place = 0;
  for (Job* job : jobs) {
    FinishStepOf(*job);
    const std::vector<std::string> keys = KeysOf(*job);
    const int step = job->started_steps++;
    const at::Tensor input = starts ? job->state->Input(step) : at::Tensor();
    for (size_t branch = 0; branch < keys.size(); ++branch) {
      parallel::Row& row = job->rows[branch];
      row.step = job->state->Locate(step).second;
      row.timestep = job->state->Timestep(step);
      row.input = input;
      passes[keys[branch]].first.push_back(&row);
      passes[keys[branch]].second.push_back(place++);
    }
  }

  InFlight started = {jobs};
  for (const auto& [key, pass] : passes)
    started.predictions.emplace_back(split.denoiser().Start({pass.first, extent}, pieces),
                                     pass.second);
  if (!starts) return;
  for (Job* job : jobs) job->in_flight = true;
  in_flight_.push_back(std::move(started));
  // Each later stage may be busy with one micro-batch while this one starts the next.
  if (std::ssize(in_flight_) == layout_.mesh.pipeline) FinishOldestStep();
}

void StepLoop::FinishOldestStep() {
  const InFlight step = std::move(in_flight_.front());
  in_flight_.pop_front();
  nn::Tensors rows;
  for (const auto& [prediction, places] : step.predictions) {
    const nn::Tensors own = task_.Predict(prediction()).split(1);
    rows.resize(std::max(rows.size(), places.back() + 1));
    for (size_t i = 0; i < places.size(); ++i) rows[places[i]] = own.at(i);
  }
  size_t first_row = 0;
  for (Job* job : step.jobs) {
    std::optional<tasks::Piece> piece = job->state->Advance(
        at::TensorList(rows).slice(first_row, job->rows.size()), job->started_steps - 1);
    if (piece) {
      piece->set_job(job->id);
      sinks_.piece(*std::move(piece));
    }
    job->in_flight = false;
    first_row += job->rows.size();
  }
}

void StepLoop::FinishStepOf(const Job& job) {
  while (job.in_flight) FinishOldestStep();
}

void StepLoop::MakeRoomFor(int64_t bytes) {
  if (!shape_) return;
  const int64_t left = shape_->room_bytes - bytes - graphs_.AgreedBytes();
  teams_.LimitOtherGraphs(team_, left);
  if (left >= 0) return;
  const MarkerPtr now = device_.Mark();
  now->AwaitSecondsSince(*now);
  graphs_.DropIdle();
}

void StepLoop::Decode(Job& job, const tasks::Job::Shape& shape) {
  const at::Tensor latents = SplitOf(job).pipeline().PassToLastStage(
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
  if (!is_preview) frames.overlay = job.overlay;
  const auto send = [&](const at::Tensor& decoded) {
    frames.Download(decoded, device_);
    sinks_.frames(frames);
    frames.first += static_cast<int>(decoded.size(0));
  };
  decoder_->Decode(task_.DecoderInput(latents), send, job.memory.decoder_tile_values);
}

}  // namespace tessera::engine
