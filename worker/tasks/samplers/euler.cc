// Karras et al. 2022, algorithm 2, to first order and without churn. The ancestral form steps below
// the next sigma, and comes back up to it with fresh noise.
#include <algorithm>
#include <cmath>
#include <utility>

#include "worker/tasks/samplers/families.h"
#include "worker/tasks/samplers/sigma_schedule.h"

namespace tessera::tasks {
namespace {

// Its latents are clean + sigma * unit noise.
class EulerSampler final : public PathSampler {
 public:
  EulerSampler(SamplerPath path, bool ancestral)
      : PathSampler(std::move(path)), ancestral_(ancestral) {}

  // Sigmas reach 4096 with zero terminal SNR, where the rounding of fp32 shows in the result. So
  // the scalars are fp32 too and no product is fused with a sum, as in diffusers.
  at::Tensor Advance(const at::Tensor& latents, const at::Tensor& prediction, int step,
                     const NoiseSource& noise, SamplerHistory& /*history*/) const override {
    const auto from = static_cast<float>(level(step).noise);
    const auto [kept, fresh] = NoiseAfter(step);
    const at::Tensor slope = (latents - Estimate(latents, prediction, step)).div_(from);
    const at::Tensor next = latents + slope * (kept - from);
    return ancestral_ ? next.add_(noise(), fresh) : next;
  }

  std::optional<LinearStep> LinearStepAt(int step) const override {
    const auto [kept, fresh] = NoiseAfter(step);
    const double share = kept / level(step).noise;
    return Linear(step, Blend{.latents = share} + EstimateBlend(step) * (1 - share), fresh,
                  /*draws_noise=*/ancestral_);
  }

 private:
  // The sigma that a step goes down to, and that of the noise which it then adds.
  std::pair<float, float> NoiseAfter(int step) const {
    const auto from = static_cast<float>(level(step).noise);
    const auto to = static_cast<float>(level(step + 1).noise);
    if (!ancestral_) return {to, 0};
    const float fresh = std::sqrt(to * to * (from * from - to * to) / (from * from));
    // Rounding can take the difference below 0, where diffusers gives NaN.
    return {std::sqrt(std::max(to * to - fresh * fresh, 0.0F)), fresh};
  }

  bool ancestral_;
};

SamplerFactory EulerFactory(const weights::Config& config, bool ancestral) {
  const SigmaSchedule schedule(config);
  return [=](const SamplerRun& run) -> SamplerOr {
    auto path = schedule.PathDown(schedule.EulerLadder(run),
                                  schedule.ends_clean() ? 0 : schedule.lowest(), run);
    if (!path.ok()) return path.status();
    return std::make_unique<EulerSampler>(*std::move(path), ancestral);
  };
}

}  // namespace

SamplerFactory ReadEuler(const weights::Config& config) {
  config.RequireIfPresent({{"interpolation_type", R"("linear")"}});
  return EulerFactory(config, /*ancestral=*/false);
}

SamplerFactory ReadEulerAncestral(const weights::Config& config) {
  config.Choice("prediction_type", {"epsilon", "v_prediction"});
  return EulerFactory(WithoutKeys(config, {"final_sigmas_type", "use_beta_sigmas",
                                           "use_exponential_sigmas", "use_karras_sigmas"}),
                      /*ancestral=*/true);
}

}  // namespace tessera::tasks
