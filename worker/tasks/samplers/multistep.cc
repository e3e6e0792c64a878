// DPM-Solver++(2M) (Lu et al. 2022, algorithm 2) and UniPC (Zhao et al. 2023, with B(h) = e^h - 1).
// Both step exactly for a constant estimate, and choose that constant from the recent estimates. At
// second order they predict alike; UniPC then redoes each step with the estimate from its end.
#include <cmath>
#include <utility>

#include <absl/strings/str_cat.h>

#include "worker/tasks/samplers/families.h"
#include "worker/tasks/samplers/sigma_schedule.h"
#include "worker/tasks/samplers/spacing.h"

namespace tessera::tasks {
namespace {

// A step's constant is its own estimate, plus these times the others' differences from it.
struct EstimateWeights {
  double earlier = 0;
  double later = 0;
};

struct MultistepPlan {
  std::vector<EstimateWeights> predictors;
  std::vector<EstimateWeights> correctors;  // For every step but the last, or for none.
};

class MultistepSampler final : public PathSampler {
 public:
  MultistepSampler(SamplerPath path, MultistepPlan plan)
      : PathSampler(std::move(path)), plan_(std::move(plan)) {}

  at::Tensor Advance(const at::Tensor& latents, const at::Tensor& prediction, int step,
                     const NoiseSource&) override {
    at::Tensor estimate = Estimate(latents, prediction, step);
    if (plan_.correctors.empty()) {
      start_ = latents;
    } else {
      start_ =
          step == 0 ? latents.clone() : Move(step - 1, plan_.correctors.at(step - 1), estimate);
    }
    earlier_ = std::exchange(own_, std::move(estimate));
    return Move(step, plan_.predictors.at(step), /*later=*/{});
  }

  std::optional<LinearStep> LinearStepAt(int step) const override {
    if (!plan_.correctors.empty()) return std::nullopt;
    const double noise_kept = level(step + 1).noise / level(step).noise;
    const double constant = level(step + 1).signal - noise_kept * level(step).signal;
    const double earlier = constant * plan_.predictors.at(step).earlier;
    return Linear(step, Blend{.latents = noise_kept} + EstimateBlend(step) * (constant - earlier),
                  earlier, /*draws_noise=*/false);
  }

 private:
  at::Tensor Move(int step, const EstimateWeights& weights, const at::Tensor& later) const {
    at::Tensor constant = own_;
    if (weights.earlier != 0) constant = constant.add(earlier_ - own_, weights.earlier);
    if (weights.later != 0) constant = constant.add(later - own_, weights.later);
    const NoiseLevel from = level(step);
    const NoiseLevel to = level(step + 1);
    const double noise_kept = to.noise / from.noise;
    return (start_ * noise_kept).add_(constant, to.signal - noise_kept * from.signal);
  }

  MultistepPlan plan_;
  // Of the latest step: its latents, its estimate, and the estimate before that.
  at::Tensor start_;
  at::Tensor own_;
  at::Tensor earlier_;
};

// `length` and `earlier_length` are those of the step and the one before, in log(signal / noise).
EstimateWeights UniPcCorrector(double length, double earlier_length) {
  // The first two moments of the solution's exponential kernel over the step.
  const double mass = std::expm1(-length);
  const double remainder = mass / -length - 1;
  const double first = remainder / mass;
  const double second = (2 * remainder / -length - 1) / mass;
  // The parabola through the estimates at `position`, 0 and 1 has these weights under that kernel.
  const double position = -earlier_length / length;
  const double share = (first - second) / (1 - position);
  return {.earlier = share / position, .later = first - share};
}

SamplerOr MakeMultistep(absl::StatusOr<SamplerPath> path, bool corrects, bool ends_first_order) {
  if (!path.ok()) return path.status();
  const auto length = [&levels = path->levels](size_t step) {
    return std::log(levels[step].noise / levels[step].signal) -
           std::log(levels[step + 1].noise / levels[step + 1].signal);
  };
  MultistepPlan plan;
  for (size_t step = 0; step < path->timesteps.size(); ++step) {
    const bool last = step + 1 == path->timesteps.size();
    EstimateWeights predictor;
    EstimateWeights corrector;
    if (step > 0 && !(last && ends_first_order)) {
      predictor.earlier = -length(step) / length(step - 1) / 2;
    }
    plan.predictors.push_back(predictor);
    if (corrects && !last) {
      corrector = step == 0 ? EstimateWeights{.later = 0.5}
                            : UniPcCorrector(length(step), length(step - 1));
      plan.correctors.push_back(corrector);
    }
    if (!std::isfinite(predictor.earlier + corrector.earlier + corrector.later)) {
      return absl::InvalidArgumentError(absl::StrCat("would visit the noise level of timestep ",
                                                     path->timesteps[step], " twice"));
    }
  }
  return std::make_unique<MultistepSampler>(*std::move(path), std::move(plan));
}

SigmaSchedule ReadMultistepSchedule(const weights::Config& config) {
  config.RequireIfPresent(
      {{"solver_order", "2"}, {"thresholding", "false"}, {"use_flow_sigmas", "false"}});
  return SigmaSchedule(config);
}

SigmaLadder MultistepLadder(const SigmaSchedule& schedule, const TimestepSpacing& spacing,
                            int64_t steps, SigmaSchedule::Rounding rounding) {
  if (!schedule.karras()) return schedule.At(spacing.WholeBeforeEnd(steps));
  return schedule.Karras(steps, schedule.highest(), schedule.lowest(), rounding);
}

}  // namespace

SamplerFactory ReadDpmSolver(const weights::Config& config) {
  const SigmaSchedule schedule = ReadMultistepSchedule(config);
  const TimestepSpacing spacing(config, "linspace");
  // diffusers reads the values of other solvers as the first of each list.
  config.Choice("algorithm_type", {"dpmsolver++", "deis"});
  config.Choice("solver_type", {"midpoint", "bh1", "bh2", "logrho"});
  config.Choice("variance_type",
                {"fixed_small", "fixed_small_log", "fixed_large", "fixed_large_log"});
  if (!schedule.karras()) {
    config.RequireIfPresent({{"use_lu_lambdas", "false"}});
    const double least_lambda = -std::log(schedule.highest());
    if (config.Get("lambda_min_clipped", least_lambda) > least_lambda) {
      config.Refuse("lambda_min_clipped", "is not implemented (only values that clip nothing)");
    }
  }
  const bool cosine = config.Get<std::string>("beta_schedule", "linear").starts_with("squaredcos");
  const auto rounding = cosine ? SigmaSchedule::Rounding::kDown : SigmaSchedule::Rounding::kNearest;
  const bool always_first_order =
      schedule.ends_clean() || ReadFlag(config, "euler_at_final", false);
  const bool lower_order_final = ReadFlag(config, "lower_order_final", true);
  return [=](const SamplerRun& run) {
    constexpr size_t kLongRun = 15;
    const SigmaLadder ladder = MultistepLadder(schedule, spacing, run.steps, rounding);
    const float final_sigma = schedule.ends_clean() ? 0 : schedule.lowest();
    return MakeMultistep(
        schedule.PathDown(ladder, final_sigma, run, NoiseLevel::OfSigma), /*corrects=*/false,
        always_first_order || (lower_order_final && ladder.timesteps.size() < kLongRun));
  };
}

SamplerFactory ReadUniPc(const weights::Config& config) {
  const SigmaSchedule schedule = ReadMultistepSchedule(config);
  const TimestepSpacing spacing(config, "linspace");
  config.RequireIfPresent(
      {{"disable_corrector", "[]"}, {"predict_x0", "true"}, {"solver_p", "null"}});
  config.Choice("solver_type", {"bh2", "heun", "logrho", "midpoint"});  // All read as bh2.
  const bool lower_order_final = ReadFlag(config, "lower_order_final", true);
  if (schedule.ends_clean() && !lower_order_final) {
    config.Refuse("lower_order_final", R"(gives NaN unless final_sigmas_type is "sigma_min")");
  }
  return [=](const SamplerRun& run) {
    const SigmaLadder ladder =
        MultistepLadder(schedule, spacing, run.steps, SigmaSchedule::Rounding::kNearest);
    const float lowest = schedule.karras() ? ladder.sigmas.back() : schedule.lowest();
    return MakeMultistep(
        schedule.PathDown(ladder, schedule.ends_clean() ? 0 : lowest, run, NoiseLevel::OfSigma),
        /*corrects=*/true, lower_order_final);
  };
}

}  // namespace tessera::tasks
