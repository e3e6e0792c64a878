#pragma once

#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "worker/nn/stage.h"
#include "worker/parallel/denoiser.h"
#include "worker/parallel/replay.h"

namespace tessera::parallel {

// What a runner builds its stage from.
struct StagePlan {
  nn::Network network;
  SegmentRange range;
  nn::Weights weights;
  // To be called in place of a run of the stage's segments that this rank skips and others make.
  std::function<void(SegmentRange)> sit_out = [](SegmentRange) {};
};

// How a rank computes its pipeline stage: over the whole image, or over a part of it.
class StageRunner {
 public:
  virtual ~StageRunner() = default;

  virtual const nn::Stage& stage() const = 0;
  // The part of a row whose activations this rank holds. It may be empty.
  virtual Part PartOf(const Batch& batch) const = 0;
  // nn::Stage::Forward for a batch. The network's input and output are whole; every other value is
  // this rank's part.
  virtual Tensors Run(SegmentRange part, const Tensors& inputs, const Batch& batch) = 0;
};

class WholeImageRunner final : public StageRunner {
 public:
  // `replay` may be null.
  WholeImageRunner(nn::Stage stage, Replay replay)
      : stage_(std::move(stage)), replay_(std::move(replay)) {}

  const nn::Stage& stage() const override { return stage_; }
  Part PartOf(const Batch& batch) const override { return {batch.extent, batch.text_tokens()}; }
  Tensors Run(SegmentRange part, const Tensors& inputs, const Batch& batch) override;

 private:
  nn::Stage stage_;
  Replay replay_;
};

}  // namespace tessera::parallel
