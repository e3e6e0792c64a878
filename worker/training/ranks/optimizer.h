#pragma once

#include <cstdint>
#include <vector>

#include "worker/training/layers/parameter.h"
#include "worker/training/ranks/process_groups.h"
#include "worker/weights/checkpoint.h"

namespace tessera::training {

// AdamW, in fp32 whatever the parameters' dtype, over a team's replicas. Parameters are taken in
// flat buckets. When sharded, a replica keeps only its run of each bucket's gradient and state, and
// sends the rest of the gradient away during the backward pass, as FSDP's SHARD_GRAD_OP does.
// Every rank makes the same calls.
class Optimizer {
 public:
  enum class Part : uint8_t { kWeights, kFirstMoment, kSecondMoment };

  // Takes the parameters' gradients from every later backward pass.
  Optimizer(const Parameters& parameters, const ProcessGroups& groups, bool is_sharded);
  Optimizer(const Optimizer&) = delete;

  // The weights must be loaded before the first pass. The moments start at zero.
  void Load(Part part, const weights::Checkpoint& checkpoint);
  // On the leading rank, all stages' tensors, in fp32 on the CPU. Meaningless on the others.
  weights::TensorMap Export(Part part) const;

  // Sums the gradients of the passes so far over the ranks. Returns the norm of the whole model's.
  double SumGradients();
  // Applies `gradient_factor` times that sum. `number` counts updates from 1.
  void Update(int64_t number, double learning_rate, double weight_decay, double gradient_factor);
  void ClearGradients();

 private:
  struct Bucket {
    Parameters parameters;
    int64_t size = 0;
    std::vector<int64_t> runs;  // The length of each replica's; empty unless sharded.
    size_t arrived = 0;         // Gradients, in this pass.
    // This rank's run of each. `weights` is undefined where the parameters themselves are fp32.
    at::Tensor gradient, weights, first_moment, second_moment;
  };

  void TakeCompleteBuckets();
  at::Tensor OwnRun(const Bucket& bucket, const at::Tensor& whole) const;
  at::Tensor OwnRun(const Bucket& bucket, Part part) const;
  // Gives the parameters their new values, of which this rank has `run`.
  void Publish(const Bucket& bucket, const at::Tensor& run) const;

  const ProcessGroups& groups_;
  bool is_sharded_;
  std::vector<Bucket> buckets_;  // In the order in which a backward pass completes them.
  size_t next_bucket_ = 0;
};

}  // namespace tessera::training
