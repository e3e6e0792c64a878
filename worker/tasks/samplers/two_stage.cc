// Samplers that run the denoiser twice for every step but the last: at its start, and where a trial
// move from there ends. Their latents are clean + sigma * unit noise.
#include <cmath>
#include <utility>

#include "worker/tasks/samplers/families.h"
#include "worker/tasks/samplers/sigma_schedule.h"
#include "worker/tasks/samplers/sum_sampler.h"

namespace tessera::tasks {
namespace {

struct TwoStages {
  double trial_sigma;
  double trial_timestep;
  SumStep trial;
  SumStep step;
};

// `stages` gives those from timestep i of `path` to the next.
template <typename Stages>
SamplerOr MakeTwoStage(const SamplerPath& path, const Stages& stages) {
  SamplerPath calls = path;
  calls.timesteps = {path.timesteps[0]};
  calls.levels = {path.levels[0]};
  std::vector<SumStep> steps;
  for (size_t i = 0; i + 1 < path.timesteps.size(); ++i) {
    const TwoStages both = stages(i);
    calls.timesteps.insert(calls.timesteps.end(),
                           {static_cast<float>(both.trial_timestep), path.timesteps[i + 1]});
    calls.levels.insert(calls.levels.end(), {{1, both.trial_sigma}, path.levels[i + 1]});
    steps.insert(steps.end(), {both.trial, both.step});
  }
  calls.levels.push_back(path.levels.back());
  steps.push_back({.estimates = {1}});
  return MakeSumSampler(std::move(calls), std::move(steps));
}

SigmaSchedule ReadTwoStageSchedule(const weights::Config& config) {
  return SigmaSchedule(
      WithoutKeys(WithSdBetas(config, "linear"), {"final_sigmas_type", "rescale_betas_zero_snr"}));
}

}  // namespace

// Karras et al. 2022, algorithm 1.
SamplerFactory ReadHeun(const weights::Config& config) {
  const SigmaSchedule schedule = ReadTwoStageSchedule(config);
  const std::optional<double> clip =
      ReadClip(WithoutKeys(config, {"thresholding"}), /*clips_by_default=*/false);
  return [=](const SamplerRun& run) -> SamplerOr {
    auto path = schedule.PathDown(schedule.EulerLadder(run), /*final_sigma=*/0, run);
    if (!path.ok()) return path.status();
    path->clip = clip;
    return MakeTwoStage(*path, [&](size_t i) {
      const double to = path->levels[i + 1].noise;
      const double span = to - path->levels[i].noise;
      return TwoStages{.trial_sigma = to,
                       .trial_timestep = path->timesteps[i + 1],
                       .trial = {.latents = {1}, .slopes = {span}},
                       .step = {.latents = {0, 1}, .slopes = {span / 2, span / 2}}};
    });
  };
}

// An ancestral move to the middle in log sigma, and then a whole one with the estimate from there.
// Both add the noise of one Brownian motion in sigma, which is drawn a half at a time.
SamplerFactory ReadDpmSde(const weights::Config& config) {
  config.Choice("prediction_type", {"epsilon", "v_prediction"});
  const SigmaSchedule schedule = ReadTwoStageSchedule(config).WithUnboundedKarras();
  return [=](const SamplerRun& run) -> SamplerOr {
    const auto path = schedule.PathDown(schedule.EulerLadder(run), /*final_sigma=*/0, run);
    if (!path.ok()) return path.status();
    return MakeTwoStage(*path, [&](size_t i) {
      const double from = path->levels[i].noise;
      const double to = path->levels[i + 1].noise;
      const double middle = std::sqrt(from * to);
      const auto kept = [&](double sigma) { return std::pow(sigma / from, 2); };
      const auto fresh = [&](double sigma) { return sigma * std::sqrt(1 - kept(sigma)); };
      const double first_share = (from - middle) / (from - to);
      return TwoStages{.trial_sigma = middle,
                       .trial_timestep = schedule.TimestepOf(middle),
                       .trial = {.latents = {kept(middle)},
                                 .estimates = {1 - kept(middle)},
                                 .noises = {fresh(middle)},
                                 .draws_noise = true},
                       .step = {.latents = {0, kept(to)},
                                .estimates = {1 - kept(to)},
                                .noises = {fresh(to) * std::sqrt(1 - first_share),
                                           fresh(to) * std::sqrt(first_share)},
                                .draws_noise = true}};
    });
  };
}

}  // namespace tessera::tasks
