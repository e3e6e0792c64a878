#include "worker/training/report/figures.h"

#include <algorithm>
#include <numeric>

namespace tessera::training {

void Figures::Add(const std::vector<RankFigures>& step) {
  constexpr int64_t kUntimedSteps = 3;
  // Until those are over, the last step is the best that there is.
  if (++seen_steps_ <= kUntimedSteps + 1) {
    ranks_ = step;
    counted_steps_ = 1;
    return;
  }
  const auto count = static_cast<double>(++counted_steps_);
  for (size_t rank = 0; rank < step.size(); ++rank) {
    RankFigures& all = ranks_[rank];
    all.seconds += (step[rank].seconds - all.seconds) / count;
    all.flops += (step[rank].flops - all.flops) / count;
    all.peak_bytes = std::max(all.peak_bytes, step[rank].peak_bytes);
    all.saved_bytes = std::max(all.saved_bytes, step[rank].saved_bytes);
  }
}

double RecentLoss(std::span<const float> losses) {
  const std::span recent = losses.last(std::clamp<size_t>(losses.size() / 10, 1, 100));
  return std::accumulate(recent.begin(), recent.end(), 0.0) / static_cast<double>(recent.size());
}

}  // namespace tessera::training
