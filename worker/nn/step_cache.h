#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "worker/nn/step.h"

namespace tessera::nn {

// One row's policy for skipping a range of segments in some steps, and what it keeps for that.
// Neither the network nor its stage knows of it, and its decisions never depend on the batch.
class StepCache {
 public:
  // Replaces a contiguous tensor by its sum over the ranks that hold parts of the row.
  using SumOverRanks = std::function<void(const at::Tensor&)>;

  virtual ~StepCache() = default;

  // The segments before which the network is cut, in rising order and none the first. Those
  // between the last two cuts may be skipped. All rows of one network have the same.
  virtual const std::vector<int>& cuts() const = 0;

  // Returns what stands in for NetworkShape::OutputsOf those segments, or nothing to have them run.
  // `values`, by number, has this rank's part of all that has crossed a cut in this step. Every
  // rank must decide alike, and so may go by the values only through `sum`.
  virtual std::optional<Tensors> Lookup(int step, const Tensors& values,
                                        const SumOverRanks& sum) = 0;

  // After those segments have run. The tensors are views of the whole batch's.
  virtual void Store(const Tensors& values, const Tensors& outputs) = 0;
};

}  // namespace tessera::nn
