// Song et al. 2021, equation 12, with no fresh noise.
#include <utility>

#include "worker/tasks/samplers/families.h"
#include "worker/tasks/samplers/noise_schedule.h"
#include "worker/tasks/samplers/spacing.h"

namespace tessera::tasks {
namespace {

class DdimSampler final : public PathSampler {
 public:
  DdimSampler(SamplerPath path, std::vector<NoiseLevel> targets)
      : PathSampler(std::move(path)), targets_(std::move(targets)) {}

  at::Tensor Advance(const at::Tensor& latents, const at::Tensor& prediction, int step,
                     const NoiseSource&, SamplerHistory& /*history*/) const override {
    return targets_.at(step).Mix(Estimate(latents, prediction, step),
                                 level(step).NoisePart(latents, prediction, prediction_kind()));
  }

  std::optional<LinearStep> LinearStepAt(int step) const override {
    const auto [signal, noise] = targets_.at(step);
    const Blend next =
        EstimateBlend(step) * signal + level(step).NoiseBlend(prediction_kind()) * noise;
    return Linear(step, next, /*extra=*/0, /*draws_noise=*/false);
  }

 private:
  std::vector<NoiseLevel> targets_;
};

}  // namespace

SamplerFactory ReadDdim(const weights::Config& config) {
  const NoiseSchedule schedule(config);
  const TimestepSpacing spacing(config, "leading");
  const std::optional<double> clip = ReadClip(config, /*clips_by_default=*/true);
  const bool ends_clean = ReadFlag(config, "set_alpha_to_one", true);
  return [=](const SamplerRun& run) -> SamplerOr {
    const std::vector<float> timesteps = spacing.As(run.spacing).Whole(run.steps);
    auto path = schedule.PathThrough(std::span(timesteps).subspan(run.skipped), clip);
    if (!path.ok()) return path.status();
    // As in diffusers, a step goes down by a fixed stride, even if the next starts elsewhere.
    const int64_t stride = schedule.training_steps() / run.steps;
    std::vector<NoiseLevel> targets;
    for (const float timestep : path->timesteps) {
      targets.push_back(schedule.LevelAt(static_cast<int64_t>(timestep) - stride, ends_clean));
    }
    return std::make_unique<DdimSampler>(*std::move(path), std::move(targets));
  };
}

}  // namespace tessera::tasks
