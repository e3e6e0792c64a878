#pragma once

#include <map>
#include <string>

#include "common/topology/planner/costs.h"
#include "worker/nn/network.h"

namespace tessera::parallel {

// Builds a rank as a worker would, but on the meta device and with no peers, runs it, and reads
// what its communicators have counted. So the planner knows every mode's bytes without repeating
// any mode's arithmetic. Ranks that hold alike parts are counted once.
class MetaCounter final : public planner::Counter {
 public:
  // Both are measured, and outlast this.
  MetaCounter(const nn::Network& denoiser, const nn::Network& decoder)
      : denoiser_(denoiser), decoder_(decoder) {}

  planner::RankCounts CountDenoiser(const Layout& layout, const Coordinates& place,
                                    const planner::StepLoad& load) override;
  planner::Traffic CountDecoder(int rank, int ranks, Extent size, int64_t frames,
                                Dtype dtype) override;

 private:
  const nn::Network& denoiser_;
  const nn::Network& decoder_;
  std::map<std::string, planner::RankCounts> denoiser_counts_;
  std::map<std::string, planner::Traffic> decoder_counts_;
};

}  // namespace tessera::parallel
