// GPT-2 learns to predict each next token of a text, which is cut into windows that just touch.
#include <algorithm>
#include <optional>
#include <utility>

#include "common/topology/partition.h"
#include "worker/training/data/user_files.h"
#include "worker/training/errors.h"
#include "worker/training/layers/trained_stage.h"
#include "worker/training/random.h"
#include "worker/training/report/streams.h"
#include "worker/training/tasks/text_files.h"
#include "worker/training/tasks/training_task.h"

namespace tessera::training {
namespace {

// By parameters, of which the first and the last stage each have the embedding's too.
SegmentRange OwnSegments(const models::TextModel& model, const comm::Communicator& stages) {
  std::vector<int64_t> costs;
  costs.reserve(model.network.segments.size());
  for (const SegmentShape& segment : model.network.segments) costs.push_back(segment.parameters());
  costs.front() += model.spec.vocabulary * model.spec.channels;
  costs.back() += model.spec.vocabulary * model.spec.channels;
  return Balance(costs, stages.size())[stages.rank()];
}

class TextTraining final : public TrainingTask {
 public:
  TextTraining(const TrainingContext& context, models::TextModel model)
      : context_(context),
        model_(std::move(model)),
        sequence_(context.options.text.sequence.value_or(model_.spec.positions)) {
    if (sequence_ > model_.spec.positions) {
      Fail("--sequence ", sequence_, ": the model's context is ", model_.spec.positions, " tokens");
    }
    ReadTokens();
    const nn::Weights weights(model_.weights, context.compute());
    if (context.groups.is_first_stage() || context.groups.is_last_stage()) {
      embedding_ =
          weights.Get(models::kGpt2Embedding, {model_.spec.vocabulary, model_.spec.channels});
      parameters_.push_back(
          {{models::kGpt2Embedding}, embedding_.requires_grad_(), /*is_tied=*/true});
    }
    stage_.emplace(model_.network, OwnSegments(model_, *context.groups.stages), weights,
                   TrainedStage::Options{.recompute = context.options.recompute},
                   context.operations, parameters_);
  }

  const std::vector<int>& buckets() const override { return buckets_; }
  uint64_t data_digest() const override { return digest_; }
  const Parameters& parameters() const override { return parameters_; }
  const weights::Checkpoint& initial_weights() const override { return *model_.weights; }

  at::Tensor NewInput(int64_t examples) const override {
    return at::empty({examples, sequence_, 1, model_.spec.channels}, context_.compute());
  }

  at::Tensor Forward(const MicroBatch& batch, const at::Tensor& input) override {
    Tensors rows;
    for (const int64_t example : batch.examples) {
      // The last window ends with the text.
      const int64_t first = std::min(example * sequence_, std::ssize(tokens_) - 1 - sequence_);
      rows.push_back(at::tensor(at::IntArrayRef(tokens_).slice(first, sequence_ + 1)));
    }
    const at::Tensor windows = kernels::Upload(at::stack(rows), context_.groups.device);
    at::Tensor hidden = stage_->Forward(
        input.defined() ? input : at::embedding(embedding_, windows.slice(1, 0, -1)).unsqueeze(2));
    if (!context_.groups.is_last_stage()) return hidden;
    const at::Tensor logits = context_.operations.Product(hidden, embedding_, /*bias=*/{});
    return at::cross_entropy_loss(logits.flatten(0, -2).to(at::kFloat),
                                  windows.slice(1, 1).flatten());
  }

  FileCopies CopiedFiles() const override { return CopiedGpt2Files(context_.options, model_); }

  void Write(const weights::TensorMap& learned) const override {
    WriteGpt2(context_.options, model_, learned);
  }

 private:
  void ReadTokens() {
    const Options& options = context_.options;
    if (options.is_synthetic()) {
      const at::Tensor drawn = at::randint(model_.spec.vocabulary, {options.batch * sequence_ + 1},
                                           GeneratorFor(0, Purpose::kExample, 0), at::kLong);
      tokens_.assign(drawn.const_data_ptr<int64_t>(),
                     drawn.const_data_ptr<int64_t>() + drawn.numel());
    } else {
      if (std::filesystem::is_directory(options.data)) {
        Fail(options.data.string(), ": is a folder, and GPT-2 learns from one text file");
      }
      const std::string text = ReadTextFile(options.data);
      digest_ = std::hash<std::string>()(text);
      tokens_ = TokensOf(model_, text);
    }
    const int64_t count = std::ssize(tokens_);
    if (count <= sequence_) {
      Fail(options.data.string(), ": has ", count, " tokens, and an example takes ", sequence_ + 1,
           "; give more text, or a shorter --sequence");
    }
    buckets_.resize((count - 2) / sequence_ + 1);
    if (context_.groups.leads())
      QueueLog(absl::StrCat(count, " tokens make ", buckets_.size(), " examples"));
  }

  TrainingContext context_;
  models::TextModel model_;
  int64_t sequence_;
  std::vector<int64_t> tokens_;
  std::vector<int> buckets_;
  uint64_t digest_ = 0;
  Parameters parameters_;
  at::Tensor embedding_;  // Undefined on the middle stages.
  std::optional<TrainedStage> stage_;
};

}  // namespace

std::unique_ptr<TrainingTask> OpenTextTraining(const TrainingContext& context) {
  const Options& options = context.options;
  if (options.lora.rank > 0 || !options.sizes.empty() || options.caption ||
      options.caption_dropout > 0) {
    Fail("--lora-rank, --size, --caption and --caption-dropout are for UNets, not for GPT-2");
  }
  return std::make_unique<TextTraining>(context, OpenOrMakeGpt2(options));
}

}  // namespace tessera::training
