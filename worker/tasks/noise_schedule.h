#pragma once

#include <cstdint>
#include <vector>

#include "worker/weights/config.h"

namespace tessera::tasks {

// The noise levels that a model was trained on, and which of them a run visits.
class NoiseSchedule {
 public:
  enum class Prediction : uint8_t { kEpsilon, kVelocity, kSample };
  enum class Spacing : uint8_t { kLinspace, kLeading, kTrailing };

  // From scheduler_config.json. Refuses any option that is not implemented.
  explicit NoiseSchedule(const weights::Config& config);

  // Falling, and the same as diffusers' to the last rounding. So trailing spacing gives one more
  // than `steps` for a few counts, such as 61.
  std::vector<float> Timesteps(int64_t steps) const;
  // Interpolates between the training timesteps, and holds their first and last value outside.
  float SigmaAt(float timestep) const;

  int64_t training_steps() const { return std::ssize(sigmas_); }
  Prediction prediction() const { return prediction_; }
  Spacing spacing() const { return spacing_; }

 private:
  std::vector<float> sigmas_;
  Prediction prediction_;
  Spacing spacing_;
  int64_t steps_offset_;
};

}  // namespace tessera::tasks
