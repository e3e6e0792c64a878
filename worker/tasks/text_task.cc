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
  TextJob(const TextTask& task, const Request& request, std::vector<int64_t> prompt)
      : task_(task),
        settings_(request.text),
        prompt_tokens_(std::ssize(prompt)),
        unread_(std::move(prompt)),
        generator_(at::detail::createCPUGenerator(request.seed)),
        stream_(request.text.stop) {}

  int total_steps() const override {
    return static_cast<int>(
        std::min<int64_t>(settings_.max_tokens, task_.spec_.positions - prompt_tokens_));
  }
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
    Piece piece = {.number = step + 1, .prompt_tokens = prompt_tokens_};
    const std::optional<int64_t> drawn = DrawToken(
        predictions[0], {settings_.temperature, settings_.top_k, settings_.top_p}, generator_);
    if (!drawn) {
      has_ended_ = true;
      piece.error = "the model's output is not finite: serve with --dtype bf16 or fp32";
      return piece;
    }
    // In another batch a replay rounds differently, and might draw otherwise.
    piece.token = unread_[0] =
        step < std::ssize(settings_.given_tokens) ? settings_.given_tokens[step] : *drawn;
    if (piece.number == total_steps()) piece.ending = Ending::kLength;
    if (piece.token == task_.tokenizer_->end_token()) piece.ending = Ending::kEndToken;
    piece.text =
        stream_.Add(piece.ending == Ending::kEndToken ? "" : task_.tokenizer_->BytesOf(piece.token),
                    /*is_last=*/piece.ending != Ending::kNotYet);
    if (stream_.is_stopped()) piece.ending = Ending::kStopString;
    piece.flops = task_.spec_.Flops(prompt_tokens_ + step, piece.number);
    has_ended_ = piece.ending != Ending::kNotYet;
    return piece;
  }

 private:
  const TextTask& task_;
  TextSettings settings_;
  int64_t prompt_tokens_;
  std::vector<int64_t> unread_;  // The next step's tokens.
  at::Generator generator_;
  TextStream stream_;
  bool has_ended_ = false;
};

ModelDescription TextTask::Describe(const models::TextModel& model) {
  return {.product = Product::kText,
          .pipeline = "GPT2LMHeadModel",
          .denoiser_parameters = model.network.parameters(),
          .context_tokens = static_cast<int32_t>(model.spec.positions)};
}

TextTask::TextTask(const models::TextModel& model, const at::TensorOptions& options, bool starts)
    : spec_(model.spec), tokenizer_(model.tokenizer) {
  if (starts)
    embedding_ = nn::Weights(model.weights, options)
                     .Get(models::kGpt2Embedding, {spec_.vocabulary, spec_.channels});
}

std::vector<int64_t> TextTask::PromptOf(const Request& request) const {
  std::vector<int64_t> ids = tokenizer_->Encode(request.prompt);
  // In training, each text follows the end of another.
  if (ids.empty()) ids.push_back(tokenizer_->end_token());
  return ids;
}

absl::StatusOr<std::unique_ptr<Job>> TextTask::NewJob(const Request& request) const {
  std::vector<int64_t> prompt = PromptOf(request);
  if (std::ssize(prompt) < spec_.positions)
    return std::make_unique<TextJob>(*this, request, std::move(prompt));
  return absl::InvalidArgumentError(
      absl::StrCat("prompt of ", prompt.size(), " tokens: must be at most ", spec_.positions - 1,
                   ", to leave room in the model's context of ", spec_.positions));
}

nn::Conditioning TextTask::Condition(const Request& /*request*/, int /*branch*/,
                                     const models::Adapters& /*adapters*/) const {
  return {embedding_.new_empty({1, 0, 0}), embedding_.new_empty({1, 0}, at::kFloat)};
}

std::vector<std::string> TextTask::Warnings(const Request& request) const {
  const int64_t room = spec_.positions - std::ssize(PromptOf(request));
  if (request.text.max_tokens <= room) return {};
  return {absl::StrCat("the prompt leaves room for only ", room, " of the ",
                       request.text.max_tokens, " tokens in the model's context of ",
                       spec_.positions)};
}

at::Tensor TextTask::Predict(const at::Tensor& output) const {
  const at::Tensor last = output.select(1, -1).squeeze(1);
  return kernels::Linear(last, embedding_, /*bias=*/{}, nn::Activation::kNone, /*residual=*/{})
      .to(at::kCPU, at::kFloat);
}

}  // namespace tessera::tasks
