#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <absl/status/statusor.h>

#include "worker/tasks/samplers/families.h"
#include "worker/tasks/samplers/noise_schedule.h"
#include "worker/tasks/samplers/ramp.h"

namespace tessera::tasks {

// The timesteps of a whole run, each with its sigma: noise over signal.
struct SigmaLadder {
  std::vector<float> timesteps;
  std::vector<float> sigmas;
  // Of the first latents, if they are clean + sigma * unit noise. Otherwise they have unit
  // variance.
  std::optional<double> initial_spread;
};

// The training levels as a continuous curve, for the samplers that solve an equation in sigma. It
// is that of the betas, or of an EDM model (Karras et al. 2022, table 1), which has only ramps.
class SigmaSchedule {
 public:
  enum class Rounding : uint8_t { kNearest, kDown };  // Of the timesteps of Karras sigmas.

  explicit SigmaSchedule(const weights::Config& config);

  // A copy whose multistep ladders stop short of the timesteps that lambda_min_clipped cuts.
  SigmaSchedule ClippedBy(const weights::Config& config) const;
  // A copy whose Karras sigmas take no notice of sigma_max and sigma_min.
  SigmaSchedule WithUnboundedKarras() const;

  // As diffusers' Euler: fractional timesteps, and a ramp between the first and last of them.
  SigmaLadder EulerLadder(const SamplerRun& run) const;
  // As its multistep solvers: whole timesteps, and a ramp over all that was trained.
  SigmaLadder MultistepLadder(const SamplerRun& run, Rounding rounding) const;
  // The part of `ladder` that `run` visits, and then `final_sigma`.
  absl::StatusOr<SamplerPath> PathDown(const SigmaLadder& ladder, float final_sigma,
                                       const SamplerRun& run) const;

  double TimestepOf(double sigma) const;
  Spacing SpacingOf(const SamplerRun& run) const {
    return run.spacing == Spacing::kModel ? ramp_ : run.spacing;
  }
  float lowest() const { return sigmas_.front(); }
  bool ends_clean() const { return ends_clean_; }

 private:
  // Interpolates between the training timesteps, and holds their first and last value outside.
  SigmaLadder At(std::vector<float> timesteps) const;
  // The configuration's sigma_max and sigma_min override the ends.
  std::vector<double> RampOf(const SamplerRun& run, double highest, double lowest) const;

  std::vector<float> sigmas_;  // For each timestep. With EDM, only the two ends.
  TimestepSpacing spacing_;
  Prediction prediction_;
  Spacing ramp_;
  bool ends_clean_;
  bool bounds_karras_ = true;
  std::optional<double> ramp_highest_;
  std::optional<double> ramp_lowest_;
  double rho_ = kKarrasRho;
  std::optional<double> edm_data_spread_;
};

}  // namespace tessera::tasks
