#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "worker/comm/communicator.h"
#include "worker/parallel/stage_runner.h"

namespace tessera::parallel {

// Runs a pipeline stage with the rows' step caches applied. A batch that has any is run range by
// range, so each range has a graph of its own, and the range that may be skipped runs for just the
// rows that need it. Any other batch is passed on whole.
//
// See Layout::can_skip_segments for the layouts in which rows may have a cache.
class CachingRunner {
 public:
  // The other ranks that compute a row in this stage. Null where there are none.
  struct Peers {
    comm::Communicator* bands = nullptr;   // Hold the other parts of its values.
    comm::Communicator* slices = nullptr;  // Hold copies of this part, which may round otherwise.
  };

  // `skipped` is called in place of a run of segments that no row needs.
  CachingRunner(std::unique_ptr<StageRunner> inner, Peers peers,
                std::function<void(SegmentRange)> skipped)
      : inner_(std::move(inner)), peers_(peers), skipped_(std::move(skipped)) {}

  const nn::Stage& stage() const { return inner_->stage(); }
  Part PartOf(const Batch& batch) const { return inner_->PartOf(batch); }

  // Where a border between stages cuts the segments that may be skipped, or comes just before them,
  // the one stage hands the next which rows skip, [rows], and then the StepCache::bases. Returns
  // tensors to receive this stage's into, which are none at any other border.
  Tensors NewHandover(const Batch& batch, const at::TensorOptions& options) const;

  // StageRunner::Run for the whole stage. Replaces the `handover` to it with the one from it.
  // Outputs that only skipped segments would read are zeros.
  Tensors Run(const Tensors& inputs, const Batch& batch, Tensors& handover);

 private:
  // One batch on its way through the stage.
  struct Pass {
    const Batch& batch;
    Tensors values;     // By number.
    Tensors residuals;  // By site; undefined where there is none.
    at::Tensor skips;   // [rows], bytes on the host.
  };

  Tensors InputsOf(SegmentRange range, const Pass& pass) const;
  // Waits for the device at most once.
  at::Tensor Decide(const Pass& pass) const;
  at::Tensor SumOverPeers(const at::Tensor& own) const;
  // `is_last` is whether `range` ends the segments that may be skipped.
  Tensors RunOrSkip(SegmentRange range, bool is_last, const Pass& pass);

  std::unique_ptr<StageRunner> inner_;
  Peers peers_;
  std::function<void(SegmentRange)> skipped_;
};

}  // namespace tessera::parallel
