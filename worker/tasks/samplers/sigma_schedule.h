#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <absl/status/statusor.h>

#include "worker/tasks/samplers/families.h"
#include "worker/tasks/samplers/noise_schedule.h"

namespace tessera::tasks {

// The timesteps of a whole run, each with its sigma: noise over signal.
struct SigmaLadder {
  std::vector<float> timesteps;
  std::vector<float> sigmas;
};

// The training levels as a continuous curve, for the samplers that solve an equation in sigma.
class SigmaSchedule {
 public:
  enum class Rounding : uint8_t { kNone, kNearest, kDown };  // Of timesteps.

  explicit SigmaSchedule(const weights::Config& config);

  // Interpolates between the training timesteps, and holds their first and last value outside.
  SigmaLadder At(std::vector<float> timesteps) const;
  // Karras et al. 2022, equation 5. The configuration's sigma_max and sigma_min override the ends.
  SigmaLadder Karras(int64_t steps, double highest, double lowest, Rounding rounding) const;
  // The part of `ladder` that `run` visits, and then `final_sigma`.
  absl::StatusOr<SamplerPath> PathDown(const SigmaLadder& ladder, float final_sigma,
                                       const SamplerRun& run, NoiseLevel (*level_of)(double)) const;

  float lowest() const { return sigmas_.front(); }
  float highest() const { return sigmas_.back(); }
  bool karras() const { return karras_; }
  bool ends_clean() const { return ends_clean_; }

 private:
  double TimestepOf(double sigma) const;

  std::vector<float> sigmas_;
  Prediction prediction_;
  bool karras_;
  bool ends_clean_;
  std::optional<double> karras_highest_;
  std::optional<double> karras_lowest_;
};

}  // namespace tessera::tasks
