// Ho et al. 2020: each step draws from the posterior of their equation 7.
#include <cmath>
#include <utility>

#include "worker/tasks/samplers/families.h"
#include "worker/tasks/samplers/noise_schedule.h"
#include "worker/tasks/samplers/spacing.h"

namespace tessera::tasks {
namespace {

class DdpmSampler final : public PathSampler {
 public:
  DdpmSampler(SamplerPath path, bool large_variance)
      : PathSampler(std::move(path)), large_variance_(large_variance) {}

  at::Tensor Advance(const at::Tensor& latents, const at::Tensor& prediction, int step,
                     const NoiseSource& noise, SamplerHistory& /*history*/) const override {
    const NoiseLevel from = level(step);
    const NoiseLevel to = level(step + 1);
    const double signal_kept = from.signal / to.signal;
    const double beta = 1 - signal_kept * signal_kept;
    const double variance_kept = std::pow(to.noise / from.noise, 2);
    at::Tensor mean = Estimate(latents, prediction, step)
                          .mul_(to.signal * beta / (from.noise * from.noise))
                          .add_(latents, signal_kept * variance_kept);
    if (timesteps()[step] == 0) return mean;
    return mean.add_(noise(), std::sqrt(large_variance_ ? beta : beta * variance_kept));
  }

 private:
  bool large_variance_;
};

}  // namespace

SamplerFactory ReadDdpm(const weights::Config& config) {
  const NoiseSchedule schedule(config);
  const TimestepSpacing spacing(config, "leading");
  const std::optional<double> clip = ReadClip(config, /*clips_by_default=*/true);
  // The two small ones are equal. fixed_large_log gives NaN in diffusers.
  const bool large_variance = config.Choice("variance_type", {"fixed_small", "fixed_small_log",
                                                              "fixed_large"}) == "fixed_large";
  return [=](const SamplerRun& run) -> SamplerOr {
    const std::vector<float> timesteps = spacing.As(run.spacing).Whole(run.steps);
    auto path = schedule.PathThrough(std::span(timesteps).subspan(run.skipped), clip);
    if (!path.ok()) return path.status();
    return std::make_unique<DdpmSampler>(*std::move(path), large_variance);
  };
}

}  // namespace tessera::tasks
