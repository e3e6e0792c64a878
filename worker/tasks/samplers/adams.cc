// Adams-Bashforth methods: a step integrates, over sigma, a polynomial through the recent slopes.
// LMS takes one in sigma, and DEIS (Zhang and Chen 2023) one in its logarithm.
#include <algorithm>
#include <cmath>
#include <utility>

#include "worker/tasks/samplers/families.h"
#include "worker/tasks/samplers/sigma_schedule.h"
#include "worker/tasks/samplers/sum_sampler.h"

namespace tessera::tasks {
namespace {

// The integral of the polynomial through values at the first `count` of `nodes`, as a weight for
// each value. `moments` are the integrals of the powers from 0 up.
SumStep::Weights QuadratureWeights(const SumStep::Weights& nodes, int64_t count,
                                   const SumStep::Weights& moments) {
  SumStep::Weights weights = {};
  for (int64_t own = 0; own < count; ++own) {
    // Of the powers times the factors so far of Lagrange's polynomial.
    SumStep::Weights integrals = moments;
    for (int64_t other = 0; other < count; ++other) {
      if (other == own) continue;
      for (size_t power = 0; power + 1 < integrals.size(); ++power) {
        integrals[power] =
            (integrals[power + 1] - nodes[other] * integrals[power]) / (nodes[own] - nodes[other]);
      }
    }
    weights[own] = integrals[0];
  }
  return weights;
}

}  // namespace

SamplerFactory ReadLms(const weights::Config& config) {
  const SigmaSchedule schedule =
      SigmaSchedule(WithoutKeys(config, {"final_sigmas_type", "rescale_betas_zero_snr"}))
          .WithUnboundedKarras();
  return [=](const SamplerRun& run) -> SamplerOr {
    constexpr int64_t kOrder = 4;
    const SigmaLadder ladder = schedule.EulerLadder(run);
    auto path = schedule.PathDown(ladder, /*final_sigma=*/0, run);
    if (!path.ok()) return path.status();
    std::vector<SumStep> steps;
    for (int64_t step = 0; step < std::ssize(path->timesteps); ++step) {
      const double from = path->levels[step].noise;
      const double span = path->levels[step + 1].noise - from;
      // As in diffusers, the steps that strength cuts count as nodes, with slopes of zero.
      const int64_t order = std::min(kOrder, run.skipped + step + 1);
      SumStep::Weights nodes = {};
      SumStep::Weights moments = {};
      for (int64_t i = 0; i < order; ++i) {
        nodes[i] = ladder.sigmas[run.skipped + step - i] - from;
        moments[i] = std::pow(span, i + 1) / static_cast<double>(i + 1);
      }
      SumStep::Weights slopes = QuadratureWeights(nodes, order, moments);
      std::fill(slopes.begin() + std::min(kOrder, step + 1), slopes.end(), 0);
      steps.push_back({.latents = {1}, .slopes = slopes});
    }
    return MakeSumSampler(*std::move(path), std::move(steps));
  };
}

SamplerFactory ReadDeis(const weights::Config& config) {
  config.RequireIfPresent({{"thresholding", "false"}});
  const SigmaSchedule schedule(
      WithoutKeys(config, {"final_sigmas_type", "rescale_betas_zero_snr"}));
  const int64_t highest_order = config.Size("solver_order", 2);
  if (highest_order > 3) config.Refuse("solver_order", "must be 1, 2 or 3");
  const bool lower_order_final = ReadFlag(config, "lower_order_final", true);
  return [=](const SamplerRun& run) -> SamplerOr {
    const SigmaLadder ladder = schedule.MultistepLadder(run, SigmaSchedule::Rounding::kNearest);
    auto path = schedule.PathDown(
        ladder, IsRamp(schedule.SpacingOf(run)) ? ladder.sigmas.back() : schedule.lowest(), run);
    if (!path.ok()) return path.status();
    const bool tapers = lower_order_final && ladder.timesteps.size() < kLongMultistepRun;
    std::vector<SumStep> steps;
    for (int64_t step = 0, left = std::ssize(path->timesteps); left > 0; ++step, --left) {
      const NoiseLevel from = path->levels[step];
      const NoiseLevel to = path->levels[step + 1];
      const int64_t order = std::min({highest_order, step + 1, tapers ? left : highest_order});
      // In u = log(sigma / its value at the start), where d sigma is that value times e^u du.
      const double end = -from.LengthTo(to);
      const double scale = to.signal * from.noise / from.signal;
      SumStep::Weights nodes = {};
      SumStep::Weights moments = {scale * std::expm1(end)};
      for (int64_t i = 1; i < order; ++i) {
        nodes[i] = path->levels[step - i].LengthTo(from);
        moments[i] =
            scale * std::pow(end, i) * std::exp(end) - static_cast<double>(i) * moments[i - 1];
      }
      steps.push_back({.latents = {to.signal / from.signal},
                       .slopes = QuadratureWeights(nodes, order, moments)});
    }
    return MakeSumSampler(*std::move(path), std::move(steps));
  };
}

}  // namespace tessera::tasks
