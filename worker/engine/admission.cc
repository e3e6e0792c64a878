#include "worker/engine/admission.h"

#include <tuple>
#include <utility>

#include "worker/tasks/file_encoding.h"
#include "worker/tasks/step_shares.h"

namespace tessera::engine {

comm::Communicator* JoinLoraPeers(parallel::Links& links) {
  return links.Join({kCfgAxis, kPipelineAxis, kPatchAxis, kSequenceAxis, kTensorAxis}, "lora");
}

Admitter::Admitter(tasks::LoraLibrary* loras, int team, const tasks::Task& task,
                   Backbones& backbones, parallel::Links& links, Layout layout, at::Device device,
                   bool jobs_move)
    : task_(task),
      backbones_(backbones),
      layout_(std::move(layout)),
      starts_jobs_(links.place().pipeline == 0),
      jobs_move_(jobs_move),
      device_(device),
      loras_(loras),
      team_(team),
      group_(loras != nullptr ? JoinLoraPeers(links) : nullptr) {}

absl::StatusOr<AdmittedJob> Admitter::Admit(const Admission& admission, int64_t encoder_tile_values,
                                            MovedJob* moved) {
  const JobSpec& spec = *admission.spec;
  absl::StatusOr<tasks::LoraStack> loras = AgreedLoras(spec.generate(), admission.lora_hold);
  if (!loras.ok()) return loras.status();
  const uint64_t first_seed = spec.has_generate() ? spec.generate().seed() : spec.complete().seed();
  const tasks::JobStart start = {spec, first_seed + admission.index, admission.given_tokens,
                                 encoder_tile_values, /*is_restored=*/moved != nullptr};
  absl::StatusOr<std::unique_ptr<tasks::Job>> state = StateOf(start, moved);
  if (!state.ok()) return state.status();

  AdmittedJob job = {.state = *std::move(state),
                     .batch_key = {spec, layout_},
                     .loras = *std::move(loras),
                     .spec = admission.spec};
  if (spec.has_generate()) job.encoding = tasks::EncodingOf(spec, start.seed);
  if (spec.has_overlay()) job.overlay = {admission.spec, &spec.overlay()};
  const int completed_steps = moved != nullptr ? moved->completed_steps : 0;
  if (starts_jobs_ && completed_steps == 0) job.warnings = task_.Warnings(spec);
  job.phase = job.state->Locate(completed_steps).first;
  MakeRows(job, encoder_tile_values,
           moved != nullptr ? std::move(moved->controls) : std::vector<parallel::ControlInput>());
  return job;
}

// The old team's ranks made a job of this spec, so no rank of the new one refuses to.
absl::StatusOr<std::unique_ptr<tasks::Job>> Admitter::StateOf(const tasks::JobStart& start,
                                                              MovedJob* moved) const {
  if (moved == nullptr) return task_.NewJob(start);
  if (moved->state) return std::move(moved->state);
  std::unique_ptr<tasks::Job> state = task_.NewJob(start).value();
  state->Restore(moved->saved, moved->completed_steps);
  return state;
}

void Admitter::EnterNextPhase(AdmittedJob& job, int64_t encoder_tile_values) {
  ++job.phase;
  MakeRows(job, encoder_tile_values);
}

void Admitter::ForgetAdapters() {
  if (loras_ != nullptr) loras_->Forget(team_);
}

void Admitter::MakeRows(AdmittedJob& job, int64_t encoder_tile_values,
                        std::vector<parallel::ControlInput> controls) {
  const JobSpec& spec = *job.spec;
  const tasks::Job::Phase& phase = job.state->phases().at(job.phase);
  const models::Adapters& adapters = job.loras.adapters;
  if (controls.empty()) controls = ControlInputsOf(spec.generate(), phase, encoder_tile_values);
  job.rows = std::vector<parallel::Row>(spec.branches());
  for (int branch = 0; branch < spec.branches(); ++branch) {
    parallel::Row& row = job.rows[branch];
    // Jobs with one branch go to the two ranks of a CFG split in turn.
    row.cfg_branch = spec.branches() == 2 ? branch : (unguided_admissions_ ^= 1);
    if (adapters.contains(phase.backbone)) row.adapter = adapters.at(phase.backbone);
    row.controls = controls;
    row.conditioning = task_.ShapesOf(spec, phase, branch);
    row.step_cache = task_.NewStepCache(spec, phase);
    if (const std::optional<int64_t> length = job.state->sequence_length())
      row.history = {.capacity = *length};
    backbones_.at(phase.backbone).denoiser().Admit(row, [&] {
      return task_.Condition(spec, phase, branch, adapters);
    });
  }
  if (job.phase + 1 < job.state->phases().size()) return;
  if (!jobs_move_) job.spec.reset();
  job.loras.adapters.clear();
}

// Each rank reads its own host's files at its own time, so this is the one thing that they must
// talk about.
absl::StatusOr<tasks::LoraStack> Admitter::AgreedLoras(const v1::GenerateRequest& request,
                                                       const tasks::LoraHold& hold) {
  if (request.loras().empty()) return tasks::LoraStack();
  if (loras_ == nullptr)
    return absl::InvalidArgumentError(
        "loras: this model takes none, or the worker has no --lora-dir");
  constexpr int kTries = 3;  // A file may be replaced between two ranks' reads.
  for (int tries = 0; tries < kTries; ++tries) {
    absl::StatusOr<tasks::LoraStack> own = loras_->Stack(request.loras(), hold, team_);
    if (!AllRanksHave(own.ok() ? own->digest : 0)) continue;
    if (!own.ok()) return own;
    // Only what all have agreed on, so that adapters and their graphs go on all ranks at once.
    loras_->Keep(*own, team_);
    // The request's next jobs may be in plans that were sent before this one is reported.
    if (hold.request != 0) loras_->Hold({hold.request, own->versions});
    return own;
  }
  return absl::AbortedError(
      "loras: a file differs between the workers' hosts, or is being replaced; send the request "
      "again once they all have the same");
}

bool Admitter::AllRanksHave(int64_t digest) {
  if (group_ == nullptr) return true;
  const at::Tensor digests = group_->AllGather(at::tensor(digest).to(device_), 0,
                                               std::vector<int64_t>(group_->size(), 1), "digest");
  return (digests == digest).all().item<bool>();
}

std::vector<parallel::ControlInput> Admitter::ControlInputsOf(const v1::GenerateRequest& request,
                                                              const tasks::Job::Phase& phase,
                                                              int64_t encoder_tile_values) const {
  std::vector<parallel::ControlInput> controls;
  if (phase.steered_steps == 0) return controls;
  for (const v1::Control& control : request.controls()) {
    parallel::ControlInput& input = controls.emplace_back(parallel::ControlInput{control.name()});
    std::tie(input.first_step, input.end_step) = tasks::SteeredSteps(control, phase.steered_steps);
    input.never_rests = layout_.is_displaced();
    if (!starts_jobs_) continue;
    input.hint = task_.HintOf(request, control, phase.size, encoder_tile_values);
    input.scale = input.hint.new_full({1}, control.scale());
  }
  return controls;
}

}  // namespace tessera::engine
