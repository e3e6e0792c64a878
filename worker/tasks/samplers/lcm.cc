// Luo et al. 2023: each step jumps to clean latents, and adds fresh noise for the next.
#include <cmath>
#include <utility>

#include <absl/strings/str_cat.h>

#include "worker/tasks/samplers/families.h"
#include "worker/tasks/samplers/noise_schedule.h"

namespace tessera::tasks {
namespace {

class LcmSampler final : public PathSampler {
 public:
  LcmSampler(SamplerPath path, double time_scale)
      : PathSampler(std::move(path)), time_scale_(time_scale) {}

  at::Tensor Advance(const at::Tensor& latents, const at::Tensor& prediction, int step,
                     const NoiseSource& noise) override {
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

weights::Config WithLcmDefaults(weights::Config config) {
  for (const auto& [key, value] : {std::pair("beta_start", "0.00085"),
                                   {"beta_end", "0.012"},
                                   {"beta_schedule", R"("scaled_linear")"}}) {
    if (!config.Has(key)) config = config.With(key, value);
  }
  return config;
}

}  // namespace

SamplerFactory ReadLcm(const weights::Config& config) {
  const NoiseSchedule schedule(WithLcmDefaults(config));
  const std::optional<double> clip = ReadClip(config, /*clips_by_default=*/false);
  const double time_scale = config.Get("timestep_scaling", 10.0);
  const int64_t distilled = config.Size("original_inference_steps", 50);
  if (distilled > schedule.training_steps()) {
    config.Refuse("original_inference_steps",
                  absl::StrCat("must be at most ", schedule.training_steps()));
  }
  return [=](const SamplerRun& run) -> SamplerOr {
    if (run.steps > distilled) {
      return absl::InvalidArgumentError(absl::StrCat("takes at most ", distilled, " steps"));
    }
    // An even choice among the timesteps of the distillation.
    const int64_t stride = schedule.training_steps() / distilled;
    const double pace = static_cast<double>(distilled) / static_cast<double>(run.steps);
    std::vector<float> timesteps;
    for (int64_t i = run.skipped; i < run.steps; ++i) {
      const auto passed = static_cast<int64_t>(static_cast<double>(i) * pace);
      timesteps.push_back(static_cast<float>((distilled - passed) * stride - 1));
    }
    auto path = schedule.PathThrough(timesteps, clip);
    if (!path.ok()) return path.status();
    return std::make_unique<LcmSampler>(*std::move(path), time_scale);
  };
}

}  // namespace tessera::tasks
