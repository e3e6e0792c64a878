#pragma once

#include <array>
#include <vector>

#include "worker/tasks/samplers/families.h"
#include "worker/tasks/samplers/path.h"

namespace tessera::tasks {

// The next latents as a weighted sum. Index 0 weighs what this step has, 1 what the step before
// had, and so on.
struct SumStep {
  using Weights = std::array<double, 4>;

  Weights latents = {};
  Weights estimates = {};
  Weights slopes = {};  // The unit noise that an estimate leaves in its latents.
  Weights noises = {};  // Fresh.
  bool draws_noise = false;
};

// One step for each of the path's timesteps. Fails if a weight is not finite.
SamplerOr MakeSumSampler(SamplerPath path, std::vector<SumStep> steps);

}  // namespace tessera::tasks
