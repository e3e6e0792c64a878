#pragma once

#include <cstdint>
#include <memory>

#include "worker/tasks/samplers/sampler.h"
#include "worker/weights/config.h"

namespace tessera::tasks {

// Euler steps along a straight path from noise to latents: diffusers'
// FlowMatchEulerDiscreteScheduler, as LTXPipeline sets it up.
class FlowSchedule {
 public:
  static constexpr const char* kName = "flow-match-euler";

  // Throws ModelError for a value that is not implemented.
  explicit FlowSchedule(const weights::Config& config);

  // A longer sequence of `tokens` spends more of its steps at high noise.
  std::unique_ptr<Sampler> Make(int steps, int64_t tokens) const;

 private:
  double training_steps_;
  double last_noise_;  // Of the last step; 0 to leave it where the shift puts it.
  // The logarithm of the shift is a line over the number of tokens.
  double log_shift_ = 0;
  double log_shift_per_token_ = 0;
};

}  // namespace tessera::tasks
