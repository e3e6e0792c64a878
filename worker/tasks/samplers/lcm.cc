// Samplers for consistency models. In LCM (Luo et al. 2023) each step jumps to clean latents, and
// adds fresh noise for the next. In TCD (Zheng et al. 2024) it jumps to the next timestep.
#include <cmath>
#include <utility>

#include <absl/strings/str_cat.h>

#include "worker/tasks/samplers/families.h"
#include "worker/tasks/samplers/noise_schedule.h"
#include "worker/tasks/samplers/sum_sampler.h"

namespace tessera::tasks {
namespace {

class LcmSampler final : public PathSampler {
 public:
  LcmSampler(SamplerPath path, double time_scale)
      : PathSampler(std::move(path)), time_scale_(time_scale) {}

  at::Tensor Advance(const at::Tensor& latents, const at::Tensor& prediction, int step,
                     const NoiseSource& noise, SamplerHistory& /*history*/) const override {
    // The boundary condition: at time 0 the latents pass through unchanged.
    constexpr double kDataSpread = 0.5;
    const double time = timesteps().at(step) * time_scale_;
    const double spread = std::hypot(time, kDataSpread);
    at::Tensor clean = Estimate(latents, prediction, step)
                           .mul_(time / spread)
                           .add_(latents, std::pow(kDataSpread / spread, 2));
    if (step + 1 == std::ssize(timesteps())) return clean;
    return AddNoise(clean, noise(), step + 1);
  }

 private:
  double time_scale_;
};

// The timesteps of the distillation, among which a run makes an even choice.
class DistilledSchedule {
 public:
  explicit DistilledSchedule(const weights::Config& config)
      : schedule_(WithSdBetas(config, "scaled_linear")),
        count_(config.Size("original_inference_steps", 50)) {
    if (count_ > schedule_.training_steps()) {
      config.Refuse("original_inference_steps",
                    absl::StrCat("must be at most ", schedule_.training_steps()));
    }
  }

  absl::StatusOr<SamplerPath> PathOf(const SamplerRun& run, std::optional<double> clip) const {
    if (run.steps > count_)
      return absl::InvalidArgumentError(absl::StrCat("takes at most ", count_, " steps"));
    const int64_t stride = schedule_.training_steps() / count_;
    const double pace = static_cast<double>(count_) / static_cast<double>(run.steps);
    std::vector<float> timesteps;
    for (int64_t i = run.skipped; i < run.steps; ++i) {
      const auto passed = static_cast<int64_t>(static_cast<double>(i) * pace);
      timesteps.push_back(static_cast<float>((count_ - passed) * stride - 1));
    }
    return schedule_.PathThrough(timesteps, clip);
  }

  NoiseLevel lowest() const { return schedule_.LevelAt(0, /*ends_clean=*/false); }

 private:
  NoiseSchedule schedule_;
  int64_t count_;
};

}  // namespace

SamplerFactory ReadLcm(const weights::Config& config) {
  const DistilledSchedule schedule(config);
  const std::optional<double> clip = ReadClip(config, /*clips_by_default=*/false);
  const double time_scale = config.Get("timestep_scaling", 10.0);
  return [=](const SamplerRun& run) -> SamplerOr {
    auto path = schedule.PathOf(run, clip);
    if (!path.ok()) return path.status();
    return std::make_unique<LcmSampler>(*std::move(path), time_scale);
  };
}

// With an eta of 0, which is what diffusers' pipelines pass.
SamplerFactory ReadTcd(const weights::Config& config) {
  const DistilledSchedule schedule(config);
  return [=](const SamplerRun& run) -> SamplerOr {
    auto path = schedule.PathOf(run, /*clip=*/std::nullopt);
    if (!path.ok()) return path.status();
    path->levels.back() = schedule.lowest();
    std::vector<SumStep> steps;
    for (const auto [signal, noise] : std::span(path->levels).subspan(1))
      steps.push_back({.estimates = {signal}, .slopes = {noise}});
    return MakeSumSampler(*std::move(path), std::move(steps));
  };
}

}  // namespace tessera::tasks
