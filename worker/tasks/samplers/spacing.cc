#include "worker/tasks/samplers/spacing.h"

#include <cmath>

#include <absl/strings/str_cat.h>

#include "worker/tasks/samplers/noise_schedule.h"

namespace tessera::tasks {

TimestepSpacing::TimestepSpacing(const weights::Config& config, const std::string& fallback)
    : training_steps_(ReadTrainingSteps(config)) {
  const std::string name =
      config.Has("timestep_spacing")
          ? config.Choice("timestep_spacing", {"linspace", "leading", "trailing"})
          : fallback;
  kind_ = name == "linspace"  ? Kind::kLinspace
          : name == "leading" ? Kind::kLeading
                              : Kind::kTrailing;
  if (leading()) offset_ = config.Get<int64_t>("steps_offset", 0);
  if (offset_ < 0 || offset_ >= training_steps_) {
    config.Refuse("steps_offset", absl::StrCat("must be from 0 to ", training_steps_ - 1));
  }
}

std::vector<double> TimestepSpacing::Exact(int64_t steps) const {
  const auto trained = static_cast<double>(training_steps_);
  std::vector<double> timesteps;
  if (kind_ == Kind::kTrailing) {
    // NumPy's arange: its length and its stride both carry the rounding error of `ratio`.
    const double ratio = trained / static_cast<double>(steps);
    const double stride = (trained - ratio) - trained;
    for (int i = 0; i < std::ceil(trained / ratio); ++i) {
      timesteps.push_back(std::nearbyint(trained + i * stride) - 1);
    }
    return timesteps;
  }
  const int64_t whole_stride = training_steps_ / steps;
  const double even_stride = steps == 1 ? 0 : (trained - 1) / static_cast<double>(steps - 1);
  for (int64_t i = steps - 1; i >= 0; --i) {
    timesteps.push_back(leading() ? static_cast<double>(i * whole_stride + offset_)
                                  : static_cast<double>(i) * even_stride);
  }
  return timesteps;
}

std::vector<float> TimestepSpacing::Fractional(int64_t steps) const {
  const std::vector<double> exact = Exact(steps);
  return {exact.begin(), exact.end()};
}

std::vector<float> TimestepSpacing::Whole(int64_t steps) const {
  std::vector<double> exact = Exact(steps);
  for (double& timestep : exact) timestep = std::nearbyint(timestep);
  return {exact.begin(), exact.end()};
}

std::vector<float> TimestepSpacing::WholeBeforeEnd(int64_t steps) const {
  if (kind_ == Kind::kTrailing) return Whole(steps);
  std::vector<float> timesteps = Whole(steps + 1);
  timesteps.pop_back();
  return timesteps;
}

}  // namespace tessera::tasks
