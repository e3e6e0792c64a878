#include "worker/tasks/samplers/sigma_schedule.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

namespace tessera::tasks {
namespace {

// Stands for a share of 0, whose sigma would be infinite.
constexpr float kLeastSignalShare = 0x1p-24F;

std::optional<double> ReadSigma(const weights::Config& config, const std::string& key) {
  if (!config.Has(key)) return std::nullopt;
  const auto sigma = config.Get<double>(key);
  if (sigma == 0) return std::nullopt;
  if (sigma < 1e-9 || sigma > 1e9) config.Refuse(key, "must be from 1e-9 to 1e9");
  return sigma;
}

}  // namespace

SigmaSchedule::SigmaSchedule(const weights::Config& config)
    : spacing_(config, "linspace"),
      ramp_(ReadRamp(config)),
      ends_clean_(config.Choice("final_sigmas_type", {"zero", "sigma_min"}) == "zero"),
      ramp_highest_(ReadSigma(config, "sigma_max")),
      ramp_lowest_(ReadSigma(config, "sigma_min")) {
  if (!IsEdm(config)) {
    const NoiseSchedule schedule(config);
    prediction_ = schedule.prediction();
    for (float share : schedule.signal_shares()) {
      if (share == 0) share = kLeastSignalShare;
      sigmas_.push_back(std::sqrt((1 - share) / share));
    }
    return;
  }
  sigmas_ = {static_cast<float>(ramp_lowest_.value_or(0.002)),
             static_cast<float>(ramp_highest_.value_or(80))};
  if (sigmas_[0] >= sigmas_[1]) config.Refuse("sigma_min", "must be below sigma_max");
  edm_data_spread_ = ReadSigma(config, "sigma_data").value_or(0.5);
  prediction_ = config.Choice("prediction_type", {"epsilon", "v_prediction"}) == "epsilon"
                    ? Prediction::kEpsilon
                    : Prediction::kVelocity;
  ramp_ = config.Choice("sigma_schedule", {"karras", "exponential"}) == "karras"
              ? Spacing::kKarras
              : Spacing::kExponential;
  rho_ = config.Get("rho", kKarrasRho);
  if (rho_ < 0.1 || rho_ > 1000) config.Refuse("rho", "must be from 0.1 to 1000");
}

SigmaSchedule SigmaSchedule::ClippedBy(const weights::Config& config) const {
  SigmaSchedule clipped = *this;
  if (edm_data_spread_ || !config.Has("lambda_min_clipped")) return clipped;
  const double highest = std::exp(-config.Get<double>("lambda_min_clipped"));
  const int64_t kept = std::upper_bound(sigmas_.begin(), sigmas_.end(), highest) - sigmas_.begin();
  if (kept < 2) config.Refuse("lambda_min_clipped", "leaves no timesteps");
  clipped.spacing_ = spacing_.Below(kept);
  return clipped;
}

SigmaSchedule SigmaSchedule::WithUnboundedKarras() const {
  SigmaSchedule unbounded = *this;
  unbounded.bounds_karras_ = false;
  return unbounded;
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

std::vector<double> SigmaSchedule::RampOf(const SamplerRun& run, double highest,
                                          double lowest) const {
  const Spacing ramp = SpacingOf(run);
  if (ramp != Spacing::kKarras || bounds_karras_) {
    highest = ramp_highest_.value_or(highest);
    lowest = ramp_lowest_.value_or(lowest);
  }
  return Ramp(ramp, run.steps, highest, lowest, rho_);
}

SigmaLadder SigmaSchedule::EulerLadder(const SamplerRun& run) const {
  const TimestepSpacing spacing = spacing_.As(run.spacing);
  SigmaLadder ladder = edm_data_spread_ ? SigmaLadder{.sigmas = {sigmas_[1], sigmas_[0]}}
                                        : At(spacing.Fractional(run.steps));
  if (IsRamp(SpacingOf(run))) {
    const std::vector<double> sigmas = RampOf(run, ladder.sigmas.front(), ladder.sigmas.back());
    ladder = {.sigmas = {sigmas.begin(), sigmas.end()}};
    for (const double sigma : sigmas)
      ladder.timesteps.push_back(static_cast<float>(TimestepOf(sigma)));
  }
  const double highest = *std::max_element(ladder.sigmas.begin(), ladder.sigmas.end());
  ladder.initial_spread =
      edm_data_spread_ || spacing.leading() ? std::hypot(highest, 1.0) : highest;
  return ladder;
}

SigmaLadder SigmaSchedule::MultistepLadder(const SamplerRun& run, Rounding rounding) const {
  if (edm_data_spread_) return EulerLadder(run);
  if (!IsRamp(SpacingOf(run))) return At(spacing_.As(run.spacing).WholeBeforeEnd(run.steps));
  const bool rounds = SpacingOf(run) == Spacing::kKarras && rounding == Rounding::kNearest;
  SigmaLadder ladder;
  for (const double sigma : RampOf(run, sigmas_.back(), sigmas_.front())) {
    const double timestep = TimestepOf(sigma);
    ladder.timesteps.push_back(
        static_cast<float>(rounds ? std::nearbyint(timestep) : std::floor(timestep)));
    ladder.sigmas.push_back(static_cast<float>(sigma));
  }
  return ladder;
}

// Linear in log sigma. The table's logarithms are rounded to fp32, as diffusers' are.
double SigmaSchedule::TimestepOf(double sigma) const {
  if (edm_data_spread_) return std::log(sigma) / 4;
  const auto above = std::upper_bound(sigmas_.begin() + 1, sigmas_.end() - 1, sigma);
  const float log_above = std::log(*above);
  const float log_below = std::log(*(above - 1));
  const double part =
      log_above > log_below ? (std::log(sigma) - log_below) / (log_above - log_below) : 0;
  return static_cast<double>(above - 1 - sigmas_.begin()) + std::clamp(part, 0.0, 1.0);
}

absl::StatusOr<SamplerPath> SigmaSchedule::PathDown(const SigmaLadder& ladder, float final_sigma,
                                                    const SamplerRun& run) const {
  const auto& [timesteps, sigmas, initial_spread] = ladder;
  if (run.skipped >= std::ssize(timesteps))
    return absl::InvalidArgumentError("would have no timestep left below lambda_min_clipped");
  SamplerPath path{.timesteps = {timesteps.begin() + run.skipped, timesteps.end()},
                   .prediction = prediction_,
                   .initial_spread = initial_spread,
                   .edm_data_spread = edm_data_spread_};
  for (int64_t i = run.skipped; i <= std::ssize(sigmas); ++i) {
    const float sigma = i < std::ssize(sigmas) ? sigmas[i] : final_sigma;
    path.levels.push_back(initial_spread ? NoiseLevel{1, sigma} : NoiseLevel::OfSigma(sigma));
  }
  return path;
}

}  // namespace tessera::tasks
