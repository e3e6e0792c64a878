#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "worker/weights/config.h"

namespace tessera::tasks {

// What a suffix of a sampler's name puts in the place of the model's own spacing.
enum class Spacing : uint8_t { kModel, kKarras, kExponential, kBeta, kTrailing };

// Such as "-karras". Empty for kModel.
const char* SuffixOf(Spacing spacing);

// Which timesteps a run visits (Lin et al. 2023, table 2). The lists fall, and are the same as
// diffusers' to the last rounding. So for a few counts, such as 61, trailing spacing gives one more
// than `steps`, and that one is -1.
class TimestepSpacing {
 public:
  TimestepSpacing(const weights::Config& config, const std::string& fallback);

  // A trailing copy if `spacing` says so, and otherwise an equal one.
  TimestepSpacing As(Spacing spacing) const;
  // A copy that spaces only the timesteps below `end`. A trailing one keeps its stride.
  TimestepSpacing Below(int64_t end) const;

  std::vector<float> Fractional(int64_t steps) const;
  std::vector<float> Whole(int64_t steps) const;
  // Whole, and spaced as if the run's end were one more timestep.
  std::vector<float> WholeBeforeEnd(int64_t steps) const;

  bool leading() const { return kind_ == Kind::kLeading; }

 private:
  enum class Kind : uint8_t { kLinspace, kLeading, kTrailing };

  std::vector<double> Exact(int64_t steps) const;

  int64_t training_steps_;
  int64_t end_;
  Kind kind_;
  int64_t offset_ = 0;
};

}  // namespace tessera::tasks
