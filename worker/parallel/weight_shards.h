#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "worker/comm/communicator.h"
#include "worker/nn/stage.h"

namespace tessera::parallel {

// `--shard-weights`: ranks that would hold the same segments each keep an equal part of them. A
// segment's weights are gathered while the segment before it runs, and dropped after it.
//
// A pass takes the segments in order, for Stage::Precompute or for a step. All the ranks must
// gather the same ones, so one that has no work for some calls SitOut in their place.
class WeightShards {
 public:
  explicit WeightShards(comm::Communicator& holders) : holders_(holders) {}

  // The same network, whose segments are sharded as they are built. Build one range of it, once.
  nn::Network Wrap(nn::Network network);

  // Counted from the first segment that was built.
  void SitOut(size_t first, size_t count);
  // In place of the pass's next segments, if no rank is to run them.
  void SkipAhead();

  // The parameters that were read but that this rank does not keep.
  int64_t parameters_saved() const { return parameters_saved_; }

 private:
  class ShardedSegment;

  // A layer's tensor, and where it lies in the segment's flat buffer.
  struct Slot {
    at::Tensor tensor;
    std::vector<int64_t> sizes;
    std::vector<int64_t> strides;
    int64_t offset;
  };
  struct Shard {
    at::Tensor own;
    std::vector<Slot> slots;
  };
  struct Gathering {
    at::Tensor flat;
    comm::Pending arrival;
  };

  size_t AddShard(const nn::Tensors& parameters, const nn::Weights& weights);
  Gathering StartGathering(size_t shard);
  // Calls `work` with the shard's layers whole.
  nn::Tensors WithWeights(size_t shard, const std::function<nn::Tensors()>& work);

  comm::Communicator& holders_;
  std::vector<Shard> shards_;
  Gathering next_;
  int64_t parameters_saved_ = 0;
};

}  // namespace tessera::parallel
