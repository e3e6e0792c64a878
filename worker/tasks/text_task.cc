#include "worker/tasks/text_task.h"

#include <algorithm>
#include <utility>

#include <ATen/CPUGeneratorImpl.h>
#include <absl/strings/str_cat.h>

#include "worker/tasks/samplers/tokens.h"
#include "worker/tasks/text_stream.h"

namespace tessera::tasks {

class TextTask::TextJob final : public Job {
 public:
  TextJob(const TextTask& task, const JobStart& start, std::vector<int64_t> prompt)
      : task_(task),
        choice_({start.spec.complete().temperature(), start.spec.complete().top_k(),
                 start.spec.complete().top_p()}),
        given_tokens_(start.given_tokens),
        prompt_tokens_(std::ssize(prompt)),
        unread_(std::move(prompt)),
        generator_(at::detail::createCPUGenerator(start.seed)),
        stream_({start.spec.complete().stop().begin(), start.spec.complete().stop().end()}) {
    const int64_t steps = std::min<int64_t>(start.spec.complete().max_tokens(),
                                            task.spec_.positions - prompt_tokens_);
    phases_.push_back({.backbone = kBackbone, .steps = static_cast<int>(steps)});
  }

  const std::vector<Phase>& phases() const override { return phases_; }
  Extent ExtentAt(int step) const override { return {step == 0 ? prompt_tokens_ : 1, 1}; }
  // The last token is never read.
  std::optional<int64_t> sequence_length() const override {
    return prompt_tokens_ + total_steps() - 1;
  }

  at::Tensor Input(int /*step*/) const override {
    const at::Tensor ids = kernels::Upload(at::tensor(unread_), task_.embedding_.device());
    return at::embedding(task_.embedding_, ids.view({1, -1, 1}));
  }

  std::optional<Piece> Advance(at::TensorList predictions, int step) override {
    unread_.resize(1);
    if (has_ended_) return std::nullopt;
    Piece piece;
    piece.set_number(step + 1);
    piece.set_prompt_tokens(static_cast<int32_t>(prompt_tokens_));
    const std::optional<int64_t> drawn = DrawToken(predictions[0], choice_, generator_);
    if (!drawn) {
      has_ended_ = true;
      piece.set_error("the model's output is not finite: serve with --dtype bf16 or fp32");
      return piece;
    }
    // In another batch a replay rounds differently, and might draw otherwise.
    const int64_t token = unread_[0] =
        step < std::ssize(given_tokens_) ? given_tokens_[step] : *drawn;
    const bool is_end_token = token == task_.tokenizer_->end_token();
    if (piece.number() == total_steps()) piece.set_ending(v1::ENDING_LENGTH);
    if (is_end_token) piece.set_ending(v1::ENDING_END_TOKEN);
    piece.mutable_piece()->set_token(static_cast<int32_t>(token));
    piece.mutable_piece()->set_text(
        stream_.Add(is_end_token ? "" : task_.tokenizer_->BytesOf(token),
                    /*is_last=*/piece.ending() != v1::ENDING_UNSPECIFIED));
    if (stream_.is_stopped()) piece.set_ending(v1::ENDING_STOP_STRING);
    piece.set_flops(task_.spec_.Flops(prompt_tokens_ + step, piece.number()));
    has_ended_ = piece.ending() != v1::ENDING_UNSPECIFIED;
    return piece;
  }

 private:
  const TextTask& task_;
  TokenChoice choice_;
  std::vector<int64_t> given_tokens_;
  std::vector<Phase> phases_;
  int64_t prompt_tokens_;
  std::vector<int64_t> unread_;  // The next step's tokens.
  at::Generator generator_;
  TextStream stream_;
  bool has_ended_ = false;
};

v1::ModelInfo TextTask::Describe(const models::TextModel& model) {
  v1::ModelInfo info;
  info.set_task(v1::TASK_TEXT);
  info.set_pipeline("GPT2LMHeadModel");
  info.set_denoiser_parameters(model.network.parameters());
  info.set_reads_text(true);
  info.mutable_defaults();
  info.mutable_limits()->set_context_tokens(static_cast<int32_t>(model.spec.positions));
  info.mutable_limits()->set_max_cache_interval(1);
  return info;
}

TextTask::TextTask(const models::TextModel& model, const at::TensorOptions& options, bool starts)
    : spec_(model.spec), tokenizer_(model.tokenizer) {
  if (starts)
    embedding_ = nn::Weights(model.weights, options)
                     .Get(models::kGpt2Embedding, {spec_.vocabulary, spec_.channels});
}

std::vector<int64_t> TextTask::PromptOf(const v1::CompleteRequest& request) const {
  std::vector<int64_t> ids = tokenizer_->Encode(request.prompt());
  // In training, each text follows the end of another.
  if (ids.empty()) ids.push_back(tokenizer_->end_token());
  return ids;
}

absl::StatusOr<std::unique_ptr<Job>> TextTask::NewJob(const JobStart& start) const {
  std::vector<int64_t> prompt = PromptOf(start.spec.complete());
  if (std::ssize(prompt) < spec_.positions)
    return std::make_unique<TextJob>(*this, start, std::move(prompt));
  return absl::InvalidArgumentError(
      absl::StrCat("prompt of ", prompt.size(), " tokens: must be at most ", spec_.positions - 1,
                   ", to leave room in the model's context of ", spec_.positions));
}

std::vector<std::string> TextTask::Warnings(const JobSpec& spec) const {
  const v1::CompleteRequest& request = spec.complete();
  const int64_t room = spec_.positions - std::ssize(PromptOf(request));
  if (request.max_tokens() <= room) return {};
  return {absl::StrCat("the prompt leaves room for only ", room, " of the ", request.max_tokens(),
                       " tokens in the model's context of ", spec_.positions)};
}

at::Tensor TextTask::Predict(const at::Tensor& output) const {
  const at::Tensor last = output.select(1, -1).squeeze(1);
  return kernels::Linear(last, embedding_, /*bias=*/{}, nn::Activation::kNone, /*residual=*/{})
      .to(at::kCPU, at::kFloat);
}

}  // namespace tessera::tasks
