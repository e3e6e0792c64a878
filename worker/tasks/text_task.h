#pragma once

#include <memory>
#include <string>
#include <vector>

#include "worker/models/gpt2/text_model.h"
#include "worker/tasks/task.h"

namespace tessera::tasks {

// Continues texts: the first step reads the prompt, and each step makes one token. A rank that
// starts holds the embedding and also makes the logits with it, so the tied weights exist once in a
// pipeline.
class TextTask final : public Task {
 public:
  static constexpr char kBackbone[] = "model";

  static v1::ModelInfo Describe(const models::TextModel& model);

  TextTask(const models::TextModel& model, const at::TensorOptions& options, bool starts);

  absl::StatusOr<std::unique_ptr<Job>> NewJob(const JobStart& start) const override;
  int64_t weight_bytes() const override {
    return embedding_.defined() ? static_cast<int64_t>(embedding_.nbytes()) : 0;
  }
  std::vector<std::string> Warnings(const JobSpec& spec) const override;
  // The logits of each row's next token: [rows, vocabulary], fp32, on the CPU.
  at::Tensor Predict(const at::Tensor& output) const override;

 private:
  class TextJob;

  std::vector<int64_t> PromptOf(const v1::CompleteRequest& request) const;

  models::Gpt2Spec spec_;
  std::shared_ptr<const models::Gpt2Tokenizer> tokenizer_;
  at::Tensor embedding_;
};

}  // namespace tessera::tasks
