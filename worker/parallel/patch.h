#pragma once

#include <vector>

#include "worker/parallel/band_exchange.h"
#include "worker/parallel/stage_runner.h"

namespace tessera::parallel {

// `patch=N`: this rank computes one horizontal band of every activation, after DistriFusion (Li et
// al., CVPR 2024).
class BandRunner final : public StageRunner {
 public:
  BandRunner(const nn::Network& network, nn::SegmentRange range, const nn::Weights& weights,
             BandExchange::Links links, BandExchange::Options options);

  nn::Stage& stage() override { return stage_; }
  nn::Extent PartOf(nn::Extent whole) const override;
  Tensors Run(const Tensors& inputs, const Batch& batch) override;

 private:
  Bands Cut(nn::Extent whole) const;

  nn::Stage stage_;
  BandExchange::Links links_;
  BandExchange::Options options_;
  int deepest_level_ = 0;
  bool ends_network_;
  // For an empty band: each of the stage's outputs as [1, 0, 1, channels], and its level.
  std::vector<std::pair<at::Tensor, int>> empty_outputs_;
};

}  // namespace tessera::parallel
