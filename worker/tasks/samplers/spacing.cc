#include "worker/tasks/samplers/spacing.h"

#include <array>
#include <cmath>

#include <absl/strings/str_cat.h>

#include "worker/tasks/samplers/noise_schedule.h"

namespace tessera::tasks {

const char* SuffixOf(Spacing spacing) {
  constexpr std::array kSuffixes = {"", "-karras", "-exponential", "-beta", "-trailing"};
  return kSuffixes.at(static_cast<size_t>(spacing));
}

TimestepSpacing::TimestepSpacing(const weights::Config& config, const std::string& fallback)
    : training_steps_(ReadTrainingSteps(config)), end_(training_steps_) {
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

TimestepSpacing TimestepSpacing::As(Spacing spacing) const {
  TimestepSpacing copy = *this;
  if (spacing == Spacing::kTrailing) copy.kind_ = Kind::kTrailing;
  return copy;
}

TimestepSpacing TimestepSpacing::Below(int64_t end) const {
  TimestepSpacing copy = *this;
  copy.end_ = end;
  return copy;
}

std::vector<double> TimestepSpacing::Exact(int64_t steps) const {
  const auto end = static_cast<double>(end_);
  std::vector<double> timesteps;
  if (kind_ == Kind::kTrailing) {
    // NumPy's arange: its length and its stride both carry the rounding error of `ratio`.
    const double ratio = static_cast<double>(training_steps_) / static_cast<double>(steps);
    const double stride = (end - ratio) - end;
    for (int i = 0; i < std::ceil(end / ratio); ++i) {
      timesteps.push_back(std::nearbyint(end + i * stride) - 1);
    }
    return timesteps;
  }
  const int64_t whole_stride = end_ / steps;
  const double even_stride = steps == 1 ? 0 : (end - 1) / static_cast<double>(steps - 1);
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
