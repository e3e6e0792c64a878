#include "worker/tasks/samplers/ramp.h"

#include <cmath>
#include <utility>

#include "worker/tasks/samplers/noise_schedule.h"

namespace tessera::tasks {
namespace {

// Of Beta(0.6, 0.6), as in Lee et al. 2024. Newton's method in x^0.6, where the distribution is
// nearly a line, on the half where its series converges quickly.
double BetaQuantile(double share) {
  constexpr double kShape = 0.6;
  constexpr int kRounds = 5;
  if (share > 0.5) return 1 - BetaQuantile(1 - share);
  static const double kArea = std::pow(std::tgamma(kShape), 2) / std::tgamma(2 * kShape);
  const double wanted = share * kShape * kArea;
  double power = wanted;
  for (int round = 0; round < kRounds; ++round) {
    const double x = std::pow(power, 1 / kShape);
    double series = 0;
    double term = 1;
    for (int n = 0; term > 1e-16; ++n) {
      series += term * kShape / (kShape + n);
      term *= x * (n + 1 - kShape) / (n + 1);
    }
    power -= (power * series - wanted) * std::pow(1 - x, 1 - kShape);
  }
  return std::pow(power, 1 / kShape);
}

}  // namespace

Spacing ReadRamp(const weights::Config& config) {
  Spacing chosen = Spacing::kModel;
  for (const auto& [key, ramp] : {std::pair("use_karras_sigmas", Spacing::kKarras),
                                  {"use_exponential_sigmas", Spacing::kExponential},
                                  {"use_beta_sigmas", Spacing::kBeta}}) {
    if (!ReadFlag(config, key, false)) continue;
    if (chosen != Spacing::kModel) config.Refuse(key, "is not the only choice of sigmas");
    chosen = ramp;
  }
  return chosen;
}

std::vector<double> Ramp(Spacing ramp, int64_t steps, double highest, double lowest, double rho) {
  std::vector<double> values(steps);
  for (int64_t i = 0; i < steps; ++i) {
    const double done = i == 0 ? 0 : static_cast<double>(i) / static_cast<double>(steps - 1);
    if (ramp == Spacing::kKarras) {  // Karras et al. 2022, equation 5.
      values[i] =
          std::pow(std::lerp(std::pow(highest, 1 / rho), std::pow(lowest, 1 / rho), done), rho);
    } else if (ramp == Spacing::kExponential) {
      values[i] = std::exp(std::lerp(std::log(highest), std::log(lowest), done));
    } else {
      values[i] = std::lerp(highest, lowest, BetaQuantile(done));
    }
  }
  return values;
}

}  // namespace tessera::tasks
