#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "worker/tasks/samplers/sampler.h"
#include "worker/tasks/samplers/spacing.h"
#include "worker/weights/config.h"

namespace tessera::tasks {

// Euler steps along a straight path from noise to latents: diffusers'
// FlowMatchEulerDiscreteScheduler, as the pipelines of transformers set it up.
class FlowSchedule {
 public:
  static constexpr const char* kName = "flow-match-euler";

  // kName, and that with each suffix that Make takes.
  static std::vector<std::string> Names();

  // The logarithm of a shift.
  using Mu = double (*)(int64_t tokens, int64_t steps);

  // Any `mu` replaces the configuration's line, if that shifts dynamically. Stands in for any other
  // sampler, with a warning. Throws ModelError if the noise schedule is not implemented.
  explicit FlowSchedule(const weights::Config& config, Mu mu = nullptr);

  // A longer sequence of `tokens` spends more of its steps at high noise. `strength` keeps that
  // share of the steps from the end, rounded up.
  std::unique_ptr<Sampler> Make(int steps, int64_t tokens, double strength = 1,
                                const std::string& name = kName) const;

 private:
  double training_steps_;
  double last_noise_;  // Of the last step; 0 to leave it where the shift puts it.
  // The logarithm of the shift is a line over the number of tokens.
  double log_shift_ = 0;
  double log_shift_per_token_ = 0;
  Mu mu_ = nullptr;
  Spacing ramp_ = Spacing::kModel;
};

}  // namespace tessera::tasks
