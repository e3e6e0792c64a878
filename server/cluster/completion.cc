#include "server/cluster/completion.h"

#include <algorithm>
#include <utility>

#include <absl/strings/str_cat.h>

#include "common/job/batch_key.h"

namespace tessera::server {

Completion::Completion(const CompletionCall& call, JobSpec spec, absl::Time arrival)
    : OpenRequest(call, std::move(spec), arrival), reply_(call.reply) {}

SchedulingInfo Completion::SchedulingInfoFor(const Layout& layout) const {
  return {.keys = [key = BatchKey(spec(), layout)](int step) { return key.At(step); },
          .steps = request().max_tokens(),
          .priority = priority(),
          .held = static_cast<double>(spec().max_sequence_tokens())};
}

LogFields Completion::Describe(bool with_prompts) const {
  LogFields fields = {{"prompt_tokens", absl::StrCat(summary_.prompt_tokens())},
                      {"tokens", absl::StrCat(summary_.completion_tokens())}};
  if (!with_prompts) return fields;
  fields.emplace_back("seed", absl::StrCat(request().seed()));
  fields.emplace_back("prompt", request().prompt());
  return fields;
}

worker::v1::Admission Completion::Admit(int /*index*/, absl::Duration /*waited*/) {
  worker::v1::Admission admission;
  admission.mutable_given_tokens()->Add(sent_tokens_.begin(), sent_tokens_.end());
  return admission;
}

void Completion::RecordStep(int /*index*/, const worker::v1::JobProgress& progress,
                            const worker::v1::PlanDone& plan) {
  reported_steps_ = std::max(reported_steps_, progress.completed_steps());
  timings_.set_denoise_seconds(timings_.denoise_seconds() + plan.step_seconds());
  if (progress.completed_steps() == 1) *summary_.mutable_warnings() = progress.warnings();
}

bool Completion::RecordPiece(const worker::v1::Piece& piece) {
  if (piece.number() <= summary_.completion_tokens()) return false;
  sent_tokens_.push_back(piece.piece().token());
  summary_.set_completion_tokens(piece.number());
  summary_.set_prompt_tokens(piece.prompt_tokens());
  summary_.set_ending(piece.ending());
  summary_.set_flops(piece.flops());
  v1::CompleteResponse response;
  *response.mutable_piece() = piece.piece();
  reply_->Send(std::move(response));
  return true;
}

std::optional<v1::Timings> Completion::TryDeliver(int /*index*/) {
  if (!all_delivered() || reported_steps_ < summary_.completion_tokens()) return std::nullopt;
  return timings_;
}

void Completion::Finish(const absl::Status& status, absl::Time now) {
  if (status.ok()) {
    v1::CompleteResponse response;
    v1::CompletionSummary& summary = *response.mutable_summary() = summary_;
    summary.set_seed(request().seed());
    *summary.mutable_approximations() = spec().approximations();
    summary.set_total_seconds(absl::ToDoubleSeconds(now - arrival()));
    summary.set_request_id(id());
    summary.set_model(spec().model_name());
    reply_->Send(std::move(response));
  }
  reply_->Finish(status);
}

}  // namespace tessera::server
