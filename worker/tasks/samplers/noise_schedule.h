#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "worker/tasks/samplers/path.h"
#include "worker/weights/config.h"

namespace tessera::tasks {

// The noise levels that a model was trained on, and what it predicts.
class NoiseSchedule {
 public:
  // Refuses an EDM model, which has no such list.
  explicit NoiseSchedule(const weights::Config& config);

  // The path through `timesteps`, which ends with no noise. Fails if the model lacks one of them.
  absl::StatusOr<SamplerPath> PathThrough(std::span<const float> timesteps,
                                          std::optional<double> clip) const;
  absl::Status CheckTimestep(int64_t timestep) const;
  // Before timestep 0 there is no noise if `ends_clean`, and otherwise that of timestep 0.
  NoiseLevel LevelAt(int64_t timestep, bool ends_clean) const;

  // For each timestep, the signal's share of the variance: alpha-bar in the papers.
  const std::vector<float>& signal_shares() const { return signal_shares_; }
  int64_t training_steps() const { return std::ssize(signal_shares_); }
  Prediction prediction() const { return prediction_; }

 private:
  std::vector<float> signal_shares_;
  Prediction prediction_;
};

// Whether the configuration gives its betas, and leaves none of that to a class's defaults.
bool StatesBetas(const weights::Config& config);
// Whether the model was trained as in Karras et al. 2022. An EDM class beside betas is an ordinary
// model's, which was saved with the wrong scheduler.
bool IsEdm(const weights::Config& config);
// With the defaults of the classes that take Stable Diffusion's range of betas, in this `shape`.
weights::Config WithSdBetas(weights::Config config, const std::string& shape);
// For a sampler whose class in diffusers does not take these.
weights::Config WithoutKeys(weights::Config config, std::initializer_list<const char*> keys);

int64_t ReadTrainingSteps(const weights::Config& config);
// As in Python, null is false whatever the default.
bool ReadFlag(const weights::Config& config, const std::string& key, bool fallback);
// The bound on estimates, if there is one.
std::optional<double> ReadClip(const weights::Config& config, bool clips_by_default);

}  // namespace tessera::tasks
