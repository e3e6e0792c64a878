#include "worker/engine/admission.h"

#include <utility>

namespace tessera::engine {

Admitter::Admitter(const weights::LoraTargets& lora_targets, const std::string& lora_dir,
                   const tasks::Task& task, parallel::SplitDenoiser& split, parallel::Links& links,
                   at::Device device)
    : task_(task), split_(split), device_(device) {
  if (lora_dir.empty()) return;
  loras_.emplace(lora_dir, lora_targets);
  group_ = links.Join({kCfgAxis, kPipelineAxis, kPatchAxis, kTensorAxis}, "lora");
}

absl::StatusOr<AdmittedJob> Admitter::Admit(const tasks::Request& request,
                                            const tasks::LoraHold& hold) {
  const absl::StatusOr<tasks::LoraStack> loras = AgreedLoras(request, hold);
  if (!loras.ok()) return loras.status();
  absl::StatusOr<std::unique_ptr<tasks::Job>> state = task_.NewJob(request);
  if (!state.ok()) return state.status();

  AdmittedJob job = {.state = *std::move(state),
                     .lora_digest = loras->digest,
                     .encoding = tasks::EncodingOf(request),
                     .lora_hold = {hold.request, loras->versions}};
  if (split_.pipeline().is_first()) job.warnings = task_.Warnings(request);
  const std::vector<parallel::ControlInput> controls = ControlInputsOf(request);
  job.rows.resize(job.state->branches());
  for (int branch = 0; branch < job.state->branches(); ++branch) {
    parallel::Row& row = job.rows[branch];
    // Jobs with one branch take the two CFG branches in turn.
    row.cfg_branch = job.state->branches() == 2 ? branch : (unguided_admissions_ ^= 1);
    if (loras->adapters.contains("unet")) row.adapter = loras->adapters.at("unet");
    row.controls = controls;
    row.cache_interval = request.cache_interval;
    if (const std::optional<int64_t> length = job.state->sequence_length())
      row.history = {.capacity = *length};
    split_.denoiser().Admit(row, [&] { return task_.Condition(request, branch, loras->adapters); });
  }
  return job;
}

// Each rank reads its own host's files at its own time, so this is the one thing that they must
// talk about.
absl::StatusOr<tasks::LoraStack> Admitter::AgreedLoras(const tasks::Request& request,
                                                       const tasks::LoraHold& hold) {
  if (request.loras.empty()) return tasks::LoraStack();
  constexpr int kTries = 3;  // A file may be replaced between two ranks' reads.
  for (int tries = 0; tries < kTries; ++tries) {
    absl::StatusOr<tasks::LoraStack> own = loras_.value().Stack(request.loras, hold);
    if (!AllRanksHave(own.ok() ? own->digest : 0)) continue;
    if (!own.ok()) return own;
    // Only what all have agreed on, so that adapters and their graphs go on all ranks at once.
    loras_->Keep(*own);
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

std::vector<parallel::ControlInput> Admitter::ControlInputsOf(const tasks::Request& request) const {
  std::vector<parallel::ControlInput> controls;
  for (const tasks::ControlUse& control : request.controls) {
    parallel::ControlInput& input = controls.emplace_back(parallel::ControlInput{control.name});
    if (!split_.pipeline().is_first()) continue;
    input.hint = task_.HintOf(request, control);
    input.scale = input.hint.new_full({1}, control.scale);
  }
  return controls;
}

}  // namespace tessera::engine
