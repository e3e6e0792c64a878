// UniPC (Zhao et al. 2023, with B(h) = e^h - 1). It steps exactly for a constant estimate, which it
// chooses from the recent ones, and then redoes the step with the estimate from its end.
#include <cmath>
#include <utility>

#include "worker/tasks/samplers/families.h"
#include "worker/tasks/samplers/sigma_schedule.h"

namespace tessera::tasks {
namespace {

// A step's constant is its own estimate, plus these times the others' differences from it.
struct EstimateWeights {
  double earlier = 0;
  double later = 0;
};

struct UniPcPlan {
  std::vector<EstimateWeights> predictors;
  std::vector<EstimateWeights> correctors;  // For every step but the last.
};

class UniPcSampler final : public PathSampler {
 public:
  UniPcSampler(SamplerPath path, UniPcPlan plan)
      : PathSampler(std::move(path)), plan_(std::move(plan)) {}

  at::Tensor Advance(const at::Tensor& latents, const at::Tensor& prediction, int step,
                     const NoiseSource&, SamplerHistory& history) const override {
    history.resize(kEarlier + 1);
    at::Tensor estimate = Estimate(latents, prediction, step);
    history[kStart] = step == 0 ? latents.clone()
                                : Move(step - 1, plan_.correctors.at(step - 1), history, estimate);
    history[kEarlier] = std::exchange(history[kOwn], std::move(estimate));
    return Move(step, plan_.predictors.at(step), history, /*later=*/{});
  }

 private:
  // The history has, of the latest step: its latents, its estimate, and the estimate before that.
  enum Slot : uint8_t { kStart, kOwn, kEarlier };

  at::Tensor Move(int step, const EstimateWeights& weights, const SamplerHistory& history,
                  const at::Tensor& later) const {
    const at::Tensor& own = history[kOwn];
    at::Tensor constant = own;
    if (weights.earlier != 0) constant = constant.add(history[kEarlier] - own, weights.earlier);
    if (weights.later != 0) constant = constant.add(later - own, weights.later);
    const NoiseLevel from = level(step);
    const NoiseLevel to = level(step + 1);
    const double noise_kept = to.noise / from.noise;
    return (history[kStart] * noise_kept).add_(constant, to.signal - noise_kept * from.signal);
  }

  UniPcPlan plan_;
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

SamplerOr MakeUniPc(absl::StatusOr<SamplerPath> path, bool ends_first_order) {
  if (!path.ok()) return path.status();
  const auto length = [&levels = path->levels](size_t step) {
    return levels[step].LengthTo(levels[step + 1]);
  };
  UniPcPlan plan;
  for (size_t step = 0; step < path->timesteps.size(); ++step) {
    const bool last = step + 1 == path->timesteps.size();
    EstimateWeights predictor;
    EstimateWeights corrector;
    if (step > 0 && !(last && ends_first_order)) {
      predictor.earlier = -length(step) / length(step - 1) / 2;
    }
    plan.predictors.push_back(predictor);
    if (!last) {
      corrector = step == 0 ? EstimateWeights{.later = 0.5}
                            : UniPcCorrector(length(step), length(step - 1));
      plan.correctors.push_back(corrector);
    }
    if (!std::isfinite(predictor.earlier + corrector.earlier + corrector.later)) {
      return RepeatedLevelError(path->timesteps[step]);
    }
  }
  return std::make_unique<UniPcSampler>(*std::move(path), std::move(plan));
}

}  // namespace

SamplerFactory ReadUniPc(const weights::Config& config) {
  const SigmaSchedule schedule(config);
  config.RequireIfPresent({{"disable_corrector", "[]"},
                           {"predict_x0", "true"},
                           {"solver_order", "2"},
                           {"solver_p", "null"},
                           {"thresholding", "false"}});
  config.Choice("solver_type", {"bh2", "heun", "logrho", "midpoint"});  // All read as bh2.
  const bool lower_order_final = ReadFlag(config, "lower_order_final", true);
  if (schedule.ends_clean() && !lower_order_final) {
    config.Refuse("lower_order_final", R"(gives NaN unless final_sigmas_type is "sigma_min")");
  }
  return [=](const SamplerRun& run) {
    const SigmaLadder ladder = schedule.MultistepLadder(run, SigmaSchedule::Rounding::kNearest);
    const float lowest = IsRamp(schedule.SpacingOf(run)) ? ladder.sigmas.back() : schedule.lowest();
    return MakeUniPc(schedule.PathDown(ladder, schedule.ends_clean() ? 0 : lowest, run),
                     lower_order_final);
  };
}

}  // namespace tessera::tasks
