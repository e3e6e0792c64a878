#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "worker/training/data/order.h"
#include "worker/training/ranks/optimizer.h"
#include "worker/training/tasks/training_task.h"

namespace tessera::training {

// How far a run has come: with the optimiser's tensors, all that a checkpoint holds.
struct History {
  std::vector<float> losses;  // One for each step.
  double loss_scale = 1;      // Keeps fp16's gradients from underflowing.
};

// One rank's part in the steps of a run. Every rank makes the same calls.
class Trainer {
 public:
  struct StepFigures {
    double flops = 0;         // This rank's.
    int64_t saved_bytes = 0;  // The most that this rank held for its backward passes.
  };

  // Both outlive it. Opens the model and the data, and is then at step 0.
  Trainer(const Options& options, const ProcessGroups& groups);

  // Throws, leaving the weights as they were, if the loss or the gradient is not finite.
  StepFigures Step();
  // For when the optimiser has been loaded with the state after these steps.
  void ContinueFrom(History history);

  // See Optimizer::Export. Throws unless they are finite.
  weights::TensorMap ExportWeights() const;

  int64_t steps_done() const { return std::ssize(history_.losses); }
  const History& history() const { return history_; }
  const TrainingTask& task() const { return *task_; }
  Optimizer& optimizer() { return optimizer_; }

 private:
  std::vector<MicroBatch> OwnMicroBatches(std::span<const int64_t> batch) const;
  // Returns this rank's share of the batch's loss.
  double RunPasses(const std::vector<MicroBatch>& micro_batches, StepFigures& figures);

  const Options& options_;
  const ProcessGroups& groups_;
  Operations operations_;
  std::unique_ptr<TrainingTask> task_;
  Optimizer optimizer_;
  Order order_;
  History history_;
};

// For the step with this number, from 1.
double LearningRateAt(const Options& options, int64_t step);

}  // namespace tessera::training
