#pragma once

#include "worker/comm/communicator.h"
#include "worker/parallel/denoiser.h"

namespace tessera::parallel {

// `cfg=2`: each of two ranks computes the rows of its CFG branch, and both get every prediction.
class CfgSplit final : public Denoiser {
 public:
  // `no_rows` is an empty tensor of the denoiser's output: [0, 1, 1, channels]. `pair` is null on
  // later pipeline stages, which never ask for a prediction. `sit_out` is StagePlan's, for the
  // whole stage. Admitting a row is such a pass if the network `is_conditioned`.
  CfgSplit(Denoiser& inner, int cfg_branch, comm::Communicator* pair, at::Tensor no_rows,
           std::function<void()> sit_out, bool is_conditioned);

  void Admit(Row& row, const std::function<nn::Conditioning()>& encode) override;
  Prediction Start(const Batch& batch, int pieces) override;

 private:
  Denoiser& inner_;
  int cfg_branch_;
  comm::Communicator* pair_;
  at::Tensor no_rows_;
  std::function<void()> sit_out_;
  bool is_conditioned_;
};

}  // namespace tessera::parallel
