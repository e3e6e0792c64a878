#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "worker/training/layers/operations.h"
#include "worker/training/layers/parameter.h"
#include "worker/training/options.h"
#include "worker/training/ranks/process_groups.h"
#include "worker/training/tasks/outputs.h"
#include "worker/weights/checkpoint.h"

namespace tessera::training {

struct MicroBatch {
  std::span<const int64_t> examples;
  int64_t first_serial = 0;  // How many examples the whole run has before its first.
};

// One rank's stage of a model, with the data that it learns from: all that differs between models.
class TrainingTask {
 public:
  virtual ~TrainingTask() = default;

  // The number of each example's bucket. Only those of one bucket can share a batch.
  virtual const std::vector<int>& buckets() const = 0;
  // Differs for other examples.
  virtual uint64_t data_digest() const = 0;
  // What a denoiser learns to predict, as diffusers names it.
  virtual std::string prediction_type() const { return ""; }

  // What this stage learns, in the order of the forward pass, and the values that it starts from.
  virtual const Parameters& parameters() const = 0;
  virtual const weights::Checkpoint& initial_weights() const = 0;

  // Something to receive the previous stage's output in, for so many examples.
  virtual at::Tensor NewInput(int64_t /*examples*/) const { return {}; }
  // `input` is undefined on the first stage. The last one returns the examples' mean loss, in fp32.
  virtual at::Tensor Forward(const MicroBatch& batch, const at::Tensor& input) = 0;

  // What --out takes from the model as it is.
  virtual FileCopies CopiedFiles() const = 0;
  // Writes all stages' parameters as --out.
  virtual void Write(const weights::TensorMap& learned) const = 0;
};

// What a task is built with. All of it outlives the task.
struct TrainingContext {
  const Options& options;
  const ProcessGroups& groups;
  Operations& operations;

  at::TensorOptions compute() const;
};

// For the kind of model that the options name. Each checks all files before it takes device memory.
std::unique_ptr<TrainingTask> OpenTrainingTask(const TrainingContext& context);
std::unique_ptr<TrainingTask> OpenImageTraining(const TrainingContext& context);
std::unique_ptr<TrainingTask> OpenTextTraining(const TrainingContext& context);

}  // namespace tessera::training
