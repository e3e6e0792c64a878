#include <cmath>

#include "worker/tasks/sampler.h"

namespace tessera::tasks {
namespace {

class EulerSampler final : public Sampler {
 public:
  EulerSampler(const NoiseSchedule& schedule, int64_t steps)
      : timesteps_(schedule.Timesteps(steps)), prediction_(schedule.prediction()) {
    for (const float timestep : timesteps_) sigmas_.push_back(schedule.SigmaAt(timestep));
    sigmas_.push_back(0);
    const bool leading = schedule.spacing() == NoiseSchedule::Spacing::kLeading;
    initial_sigma_ = leading ? std::hypot(sigmas_[0], 1.0) : sigmas_[0];
  }

  const std::vector<float>& timesteps() const override { return timesteps_; }

  at::Tensor InitialLatents(const at::Tensor& unit_noise) const override {
    return unit_noise * initial_sigma_;
  }

  at::Tensor DenoiserInput(const at::Tensor& latents, int step) const override {
    return latents / std::hypot(sigmas_.at(step), 1.0);
  }

  at::Tensor Estimate(const at::Tensor& latents, const at::Tensor& prediction,
                      int step) const override {
    const double sigma = sigmas_.at(step);
    return latents.sub(Noise(latents, prediction, sigma), sigma);
  }

  at::Tensor Advance(const at::Tensor& latents, const at::Tensor& prediction, int step) override {
    const double sigma = sigmas_.at(step);
    return latents.add(Noise(latents, prediction, sigma), sigmas_.at(step + 1) - sigma);
  }

 private:
  // The noise in `latents`, which is also their slope over sigma.
  at::Tensor Noise(const at::Tensor& latents, const at::Tensor& prediction, double sigma) const {
    switch (prediction_) {
      case NoiseSchedule::Prediction::kEpsilon:
        return prediction;
      case NoiseSchedule::Prediction::kVelocity:
        return (prediction / std::hypot(sigma, 1.0)).add(latents, sigma / (sigma * sigma + 1));
      case NoiseSchedule::Prediction::kSample:
        return (latents - prediction) / sigma;
    }
    TORCH_CHECK(false, "unknown prediction type");
  }

  std::vector<float> timesteps_;
  std::vector<double> sigmas_;  // One for each timestep, then 0.
  double initial_sigma_;
  NoiseSchedule::Prediction prediction_;
};

}  // namespace

std::unique_ptr<Sampler> MakeEulerSampler(const NoiseSchedule& schedule, int64_t steps) {
  return std::make_unique<EulerSampler>(schedule, steps);
}

}  // namespace tessera::tasks
