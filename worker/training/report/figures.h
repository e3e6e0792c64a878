#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tessera::training {

struct RankFigures {
  double seconds = 0;      // Of a step.
  double flops = 0;        // Of a step's matrix products, convolutions and attention.
  double peak_bytes = 0;   // Of all tensors, during a step.
  double saved_bytes = 0;  // Of those kept for the backward passes.
};

// What a run has measured of each rank, leaving out its first steps, in which libraries pick their
// algorithms: the mean time and FLOPs, and the most bytes.
class Figures {
 public:
  void Add(const std::vector<RankFigures>& step);

  int64_t steps() const { return counted_steps_; }
  const std::vector<RankFigures>& ranks() const { return ranks_; }

 private:
  int64_t seen_steps_ = 0;
  int64_t counted_steps_ = 0;
  std::vector<RankFigures> ranks_;
};

// One step's loss says little, since it depends on the timesteps that were drawn. This is the mean
// of the last tenth of the steps, and of at most 100.
double RecentLoss(std::span<const float> losses);

}  // namespace tessera::training
