#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "worker/weights/config.h"

namespace tessera::tasks {

// Which timesteps a run visits (Lin et al. 2023, table 2). The lists fall, and are the same as
// diffusers' to the last rounding. So for a few counts, such as 61, trailing spacing gives one more
// than `steps`, and that one is -1.
class TimestepSpacing {
 public:
  TimestepSpacing(const weights::Config& config, const std::string& fallback);

  std::vector<float> Fractional(int64_t steps) const;
  std::vector<float> Whole(int64_t steps) const;
  // Whole, and spaced as if the run's end were one more timestep.
  std::vector<float> WholeBeforeEnd(int64_t steps) const;

  bool leading() const { return kind_ == Kind::kLeading; }

 private:
  enum class Kind : uint8_t { kLinspace, kLeading, kTrailing };

  std::vector<double> Exact(int64_t steps) const;

  int64_t training_steps_;
  Kind kind_;
  int64_t offset_ = 0;
};

}  // namespace tessera::tasks
