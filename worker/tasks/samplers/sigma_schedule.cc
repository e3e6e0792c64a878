#include "worker/tasks/samplers/sigma_schedule.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include <absl/strings/str_cat.h>

namespace tessera::tasks {
namespace {

constexpr double kKarrasRho = 7;
// Stands for a share of 0, whose sigma would be infinite.
constexpr float kLeastSignalShare = 0x1p-24F;

std::optional<double> ReadSigma(const weights::Config& config, const std::string& key) {
  if (!config.Has(key)) return std::nullopt;
  const auto sigma = config.Get<double>(key);
  if (sigma < 1e-9 || sigma > 1e9) config.Refuse(key, "must be from 1e-9 to 1e9");
  return sigma;
}

}  // namespace

SigmaSchedule::SigmaSchedule(const weights::Config& config)
    : karras_(ReadFlag(config, "use_karras_sigmas", false)),
      ends_clean_(config.Choice("final_sigmas_type", {"zero", "sigma_min"}) == "zero") {
  config.RequireIfPresent({{"use_beta_sigmas", "false"}, {"use_exponential_sigmas", "false"}});
  const NoiseSchedule schedule(config);
  prediction_ = schedule.prediction();
  for (float share : schedule.signal_shares()) {
    if (share == 0) share = kLeastSignalShare;
    sigmas_.push_back(std::sqrt((1 - share) / share));
  }
  if (karras_) {
    karras_highest_ = ReadSigma(config, "sigma_max");
    karras_lowest_ = ReadSigma(config, "sigma_min");
  }
}

SigmaLadder SigmaSchedule::At(std::vector<float> timesteps) const {
  SigmaLadder ladder{.timesteps = std::move(timesteps)};
  for (const float timestep : ladder.timesteps) {
    const double position =
        std::clamp<double>(timestep, 0, static_cast<double>(sigmas_.size() - 1));
    const double below = sigmas_[static_cast<size_t>(position)];
    const double above = sigmas_[static_cast<size_t>(std::ceil(position))];
    ladder.sigmas.push_back(
        static_cast<float>(std::lerp(below, above, position - std::floor(position))));
  }
  return ladder;
}

SigmaLadder SigmaSchedule::Karras(int64_t steps, double highest, double lowest,
                                  Rounding rounding) const {
  const double top = std::pow(karras_highest_.value_or(highest), 1 / kKarrasRho);
  const double bottom = std::pow(karras_lowest_.value_or(lowest), 1 / kKarrasRho);
  SigmaLadder ladder;
  for (int64_t i = 0; i < steps; ++i) {
    const double done = i == 0 ? 0 : static_cast<double>(i) / static_cast<double>(steps - 1);
    const double sigma = std::pow(std::lerp(top, bottom, done), kKarrasRho);
    double timestep = TimestepOf(sigma);
    if (rounding == Rounding::kNearest) timestep = std::nearbyint(timestep);
    if (rounding == Rounding::kDown) timestep = std::floor(timestep);
    ladder.timesteps.push_back(static_cast<float>(timestep));
    ladder.sigmas.push_back(static_cast<float>(sigma));
  }
  return ladder;
}

// Linear in log sigma. The table's logarithms are rounded to fp32, as diffusers' are.
double SigmaSchedule::TimestepOf(double sigma) const {
  const auto above = std::upper_bound(sigmas_.begin() + 1, sigmas_.end() - 1, sigma);
  const float log_above = std::log(*above);
  const float log_below = std::log(*(above - 1));
  const double part =
      log_above > log_below ? (std::log(sigma) - log_below) / (log_above - log_below) : 0;
  return static_cast<double>(above - 1 - sigmas_.begin()) + std::clamp(part, 0.0, 1.0);
}

absl::StatusOr<SamplerPath> SigmaSchedule::PathDown(const SigmaLadder& ladder, float final_sigma,
                                                    const SamplerRun& run,
                                                    NoiseLevel (*level_of)(double)) const {
  const auto& [timesteps, sigmas] = ladder;
  // diffusers would take the repeat for its start, and run off the end of its sigmas.
  if (run.full_strength && timesteps.size() > 1 && timesteps[0] == timesteps[1]) {
    return absl::InvalidArgumentError(
        absl::StrCat("would start with timestep ", timesteps[0], " twice"));
  }
  SamplerPath path{.timesteps = {timesteps.begin() + run.skipped, timesteps.end()},
                   .prediction = prediction_};
  for (int64_t i = run.skipped; i < std::ssize(sigmas); ++i) {
    path.levels.push_back(level_of(sigmas[i]));
  }
  path.levels.push_back(level_of(final_sigma));
  return path;
}

}  // namespace tessera::tasks
