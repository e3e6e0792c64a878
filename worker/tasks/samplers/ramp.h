// Spacings that choose noise levels, where the others choose timesteps.
#pragma once

#include <cstdint>
#include <vector>

#include "worker/tasks/samplers/spacing.h"
#include "worker/weights/config.h"

namespace tessera::tasks {

inline constexpr double kKarrasRho = 7;

inline bool IsRamp(Spacing spacing) {
  return spacing != Spacing::kModel && spacing != Spacing::kTrailing;
}

// The one that use_karras_sigmas or its like turns on, or else kModel.
Spacing ReadRamp(const weights::Config& config);

// `steps` values that fall from `highest` to `lowest`.
std::vector<double> Ramp(Spacing ramp, int64_t steps, double highest, double lowest,
                         double rho = kKarrasRho);

}  // namespace tessera::tasks
