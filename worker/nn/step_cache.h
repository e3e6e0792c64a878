#pragma once

#include <vector>

#include "common/topology/model_shape.h"
#include "worker/nn/step.h"

namespace tessera::nn {

// One row's policy for skipping a range of segments in some steps, and what it keeps for that.
// Neither the network nor its stage knows of it, and its decisions never depend on the batch.
//
// Each step calls Measure and Skips, on the pipeline stage that has the segment before the range,
// and then Restore or Store, on the stage that has the range's last segment. `values`, by number,
// are this rank's part of the row's, and views of the whole batch's.
class StepCache {
 public:
  virtual ~StepCache() = default;

  // The segments before which the network is cut, in rising order and none the first. Those
  // between the last two cuts may be skipped. All rows of one network have the same.
  virtual const std::vector<int>& cuts() const = 0;

  // Returns sums over this rank's part, a vector in fp32 on the device, or an undefined tensor if
  // the step needs none. `values` has the inputs and outputs of the range that has just run.
  virtual at::Tensor Measure(const Tensors& /*values*/) { return {}; }
  // `sums` are Measure's, on the host, added up over all the ranks that have the row, and so times
  // the number that have copies of it. The ranks must decide alike, and may go by nothing else.
  virtual bool Skips(int step, const at::Tensor& sums) = 0;

  // Those of Measure's values that the next two read. All rows of one network have the same.
  virtual std::vector<ValueId> bases() const { return {}; }
  // What stands in for NetworkShape::OutputsOf the skipped segments.
  virtual Tensors Restore(const Tensors& values) const = 0;
  // After those segments have run.
  virtual void Store(const Tensors& values, const Tensors& outputs) = 0;
};

}  // namespace tessera::nn
