#pragma once

#include <memory>
#include <utility>

#include "worker/comm/communicator.h"
#include "worker/parallel/stage_runner.h"

namespace tessera::parallel {

// Applies the rows' step caches. A batch that has any is run range by range, so each range has a
// graph of its own, and the range that may be skipped runs for just the rows that need it. Any
// other batch is passed on whole.
//
// The stage must be the whole network, with weights that are not sharded, in bands that are not
// displaced: those modes' transfers count on every segment running in every step.
class CachingRunner final : public StageRunner {
 public:
  // `bands` are the ranks that hold the other parts of an image; null if there are none.
  CachingRunner(std::unique_ptr<StageRunner> inner, comm::Communicator* bands)
      : inner_(std::move(inner)), bands_(bands) {}

  const nn::Stage& stage() const override { return inner_->stage(); }
  Part PartOf(const Batch& batch) const override { return inner_->PartOf(batch); }
  Tensors Run(SegmentRange part, const Tensors& inputs, const Batch& batch) override;

 private:
  // `values` are by number, and `residuals` by site. There may be none of the second.
  Tensors InputsOf(SegmentRange range, const Tensors& values, const Tensors& residuals) const;
  Tensors RunOrSkip(SegmentRange range, const Tensors& values, const Tensors& residuals,
                    const Batch& batch);

  std::unique_ptr<StageRunner> inner_;
  comm::Communicator* bands_;
};

}  // namespace tessera::parallel
