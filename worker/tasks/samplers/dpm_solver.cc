// DPM-Solver++ (Lu et al. 2022), for the ODE and for the SDE. A step is exact for a constant
// estimate, and its higher orders take the estimate's derivatives from earlier steps.
#include <algorithm>
#include <cmath>
#include <utility>

#include "worker/tasks/samplers/families.h"
#include "worker/tasks/samplers/sigma_schedule.h"
#include "worker/tasks/samplers/sum_sampler.h"

namespace tessera::tasks {
namespace {

// The weights of a move between two levels.
struct DpmMove {
  DpmMove(const NoiseLevel& from, const NoiseLevel& to, bool is_sde)
      : length(from.LengthTo(to)),
        decay(is_sde ? 2 * length : length),
        latents(to.noise / from.noise * (is_sde ? std::exp(-length) : 1)),
        estimate(-to.signal * std::expm1(-decay)),
        exact_change(to.signal * (std::expm1(-decay) / decay + 1)),
        noise(is_sde ? to.noise * std::sqrt(-std::expm1(-decay)) : 0) {}

  // Of the estimate's change over the move.
  double Change(bool is_midpoint) const { return is_midpoint ? estimate / 2 : exact_change; }

  double length;
  double decay;
  double latents;
  double estimate;
  double exact_change;
  double noise;
};

SumStep DpmMultistep(const std::vector<NoiseLevel>& levels, int64_t step, int64_t order,
                     bool is_sde, bool is_midpoint) {
  const DpmMove move(levels[step], levels[step + 1], is_sde);
  SumStep sum = {.latents = {move.latents},
                 .estimates = {move.estimate},
                 .noises = {move.noise},
                 .draws_noise = is_sde};
  // The change of the estimate during the step `age` steps back, scaled to this one's length.
  const auto ratio = [&](int age) {
    return levels[step - age].LengthTo(levels[step - age + 1]) / move.length;
  };
  const auto add_change = [&](int age, double weight) {
    sum.estimates.at(age - 1) += weight / ratio(age);
    sum.estimates.at(age) -= weight / ratio(age);
  };
  if (order == 2) add_change(1, move.Change(is_midpoint));
  if (order == 3) {
    // Only the SDE has this order. The half is subtracted as in diffusers; k-diffusion adds it.
    const double curvature =
        levels[step + 1].signal *
        ((-std::expm1(-move.decay) - move.decay) / (move.decay * move.decay) - 0.5);
    const double bend = (move.exact_change * ratio(1) + curvature) / (ratio(1) + ratio(2));
    add_change(1, move.exact_change + bend);
    add_change(2, -bend);
  }
  return sum;
}

SigmaSchedule ReadDpmSchedule(const weights::Config& config) {
  config.RequireIfPresent({{"thresholding", "false"}});
  config.Choice("variance_type",
                {"fixed_small", "fixed_small_log", "fixed_large", "fixed_large_log"});
  return SigmaSchedule(config).ClippedBy(config);
}

// diffusers reads the values of other solvers as "midpoint".
bool ReadIsMidpoint(const weights::Config& config) {
  return config.Choice("solver_type", {"midpoint", "heun", "bh1", "bh2", "logrho"}) != "heun";
}

SamplerFactory DpmMultistepFactory(const weights::Config& config, int64_t order, bool is_sde) {
  const SigmaSchedule schedule = ReadDpmSchedule(config);
  const bool is_midpoint = ReadIsMidpoint(config);
  const bool cosine = config.Get<std::string>("beta_schedule", "linear").starts_with("squaredcos");
  const auto rounding = cosine ? SigmaSchedule::Rounding::kDown : SigmaSchedule::Rounding::kNearest;
  const bool even_lambdas = ReadFlag(config, "use_lu_lambdas", false);
  const bool ends_first_order = schedule.ends_clean() || ReadFlag(config, "euler_at_final", false);
  const bool lower_order_final = ReadFlag(config, "lower_order_final", true);
  return [=](SamplerRun run) -> SamplerOr {
    // Lu's lambdas are exponential sigmas, with their timesteps rounded as Karras' are.
    const bool is_lu = even_lambdas && schedule.SpacingOf(run) == Spacing::kModel;
    if (is_lu) run.spacing = Spacing::kExponential;
    SigmaLadder ladder = schedule.MultistepLadder(run, rounding);
    if (is_lu && !cosine) {
      std::ranges::transform(ladder.sigmas, ladder.timesteps.begin(), [&](double sigma) {
        return static_cast<float>(std::nearbyint(schedule.TimestepOf(sigma)));
      });
    }
    auto path = schedule.PathDown(ladder, schedule.ends_clean() ? 0 : schedule.lowest(), run);
    if (!path.ok()) return path.status();
    const bool tapers = lower_order_final && ladder.timesteps.size() < kLongMultistepRun;
    std::vector<SumStep> steps;
    for (int64_t step = 0, left = std::ssize(path->timesteps); left > 0; ++step, --left) {
      const int64_t most = tapers || (ends_first_order && left == 1) ? left : order;
      steps.push_back(
          DpmMultistep(path->levels, step, std::min({order, step + 1, most}), is_sde, is_midpoint));
    }
    return MakeSumSampler(*std::move(path), std::move(steps));
  };
}

}  // namespace

SamplerFactory ReadDpm2M(const weights::Config& config) {
  return DpmMultistepFactory(config, /*order=*/2, /*is_sde=*/false);
}

SamplerFactory ReadDpm2MSde(const weights::Config& config) {
  return DpmMultistepFactory(config, /*order=*/2, /*is_sde=*/true);
}

SamplerFactory ReadDpm2MSdeHeun(const weights::Config& config) {
  return ReadDpm2MSde(config.With("solver_type", R"("heun")"));
}

SamplerFactory ReadDpm3MSde(const weights::Config& config) {
  return DpmMultistepFactory(config, /*order=*/3, /*is_sde=*/true);
}

// Every second step starts again from where the one before it did, with both their estimates.
SamplerFactory ReadDpm2S(const weights::Config& config) {
  const SigmaSchedule schedule =
      ReadDpmSchedule(WithoutKeys(config, {"rescale_betas_zero_snr", "timestep_spacing"}));
  const bool is_midpoint = ReadIsMidpoint(config);
  const bool ends_first_order =
      schedule.ends_clean() || ReadFlag(config, "lower_order_final", false);
  return [=](const SamplerRun& run) -> SamplerOr {
    auto path = schedule.PathDown(schedule.MultistepLadder(run, SigmaSchedule::Rounding::kNearest),
                                  schedule.ends_clean() ? 0 : schedule.lowest(), run);
    if (!path.ok()) return path.status();
    const std::vector<NoiseLevel>& levels = path->levels;
    std::vector<SumStep> steps;
    for (int64_t step = 0, left = std::ssize(path->timesteps); left > 0; ++step, --left) {
      if (step == 0 || (run.skipped + step) % 2 == 0 || (ends_first_order && left == 1)) {
        steps.push_back(DpmMultistep(levels, step, /*order=*/1, /*is_sde=*/false, is_midpoint));
        continue;
      }
      const DpmMove move(levels[step - 1], levels[step + 1], /*is_sde=*/false);
      const double change =
          move.Change(is_midpoint) * move.length / levels[step - 1].LengthTo(levels[step]);
      steps.push_back(
          {.latents = {0, move.latents}, .estimates = {change, move.estimate - change}});
    }
    return MakeSumSampler(*std::move(path), std::move(steps));
  };
}

}  // namespace tessera::tasks
