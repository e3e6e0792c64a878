#include "worker/tasks/samplers/flow.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

namespace tessera::tasks {
namespace {

class FlowSampler final : public Sampler {
 public:
  // The share of noise before each step.
  FlowSampler(std::vector<float> noises, float training_steps) : noises_(std::move(noises)) {
    for (const float noise : noises_) timesteps_.push_back(noise * training_steps);
    noises_.push_back(0);
  }

  const std::vector<float>& timesteps() const override { return timesteps_; }
  at::Tensor InitialLatents(const at::Tensor& unit_noise) const override { return unit_noise; }
  at::Tensor AddNoise(const at::Tensor& clean, const at::Tensor& unit_noise,
                      int step) const override {
    return at::lerp(clean, unit_noise, noises_[step]);
  }
  at::Tensor DenoiserInput(const at::Tensor& latents, int /*step*/) const override {
    return latents;
  }
  at::Tensor Estimate(const at::Tensor& latents, const at::Tensor& prediction,
                      int step) const override {
    return at::add(latents, prediction, -noises_[step]);
  }
  at::Tensor Advance(const at::Tensor& latents, const at::Tensor& prediction, int step,
                     const NoiseSource& /*noise*/) override {
    return at::add(latents, prediction, noises_[step + 1] - noises_[step]);
  }

  std::optional<LinearStep> LinearStepAt(int step) const override {
    return LinearStep{{.latents = 1, .prediction = noises_[step + 1] - noises_[step]}};
  }

 private:
  std::vector<float> noises_;
  std::vector<float> timesteps_;
};

}  // namespace

FlowSchedule::FlowSchedule(const weights::Config& config, Mu mu)
    : training_steps_(static_cast<double>(config.Size("num_train_timesteps", 1000))),
      last_noise_(config.Get("shift_terminal", 0.0)) {
  config.Choice("_class_name", {"FlowMatchEulerDiscreteScheduler"});
  config.RequireIfPresent({{"invert_sigmas", "false"},
                           {"stochastic_sampling", "false"},
                           {"time_shift_type", R"("exponential")"},
                           {"use_beta_sigmas", "false"},
                           {"use_exponential_sigmas", "false"},
                           {"use_karras_sigmas", "false"}});
  if (last_noise_ < 0 || last_noise_ >= 1)
    config.Refuse("shift_terminal", "must be from 0 to below 1");
  if (!config.Get("use_dynamic_shifting", false)) {
    const double shift = config.Get("shift", 1.0);
    if (shift <= 0) config.Refuse("shift", "must be above 0");
    log_shift_ = std::log(shift);
    return;
  }
  mu_ = mu;
  const auto fewest = static_cast<double>(config.Size("base_image_seq_len", 256));
  const auto most = static_cast<double>(config.Size("max_image_seq_len", 4096));
  if (most <= fewest) config.Refuse("max_image_seq_len", "must be above base_image_seq_len");
  const double at_fewest = config.Get("base_shift", 0.5);
  log_shift_per_token_ = (config.Get("max_shift", 1.15) - at_fewest) / (most - fewest);
  log_shift_ = at_fewest - log_shift_per_token_ * fewest;
}

std::unique_ptr<Sampler> FlowSchedule::Make(int steps, int64_t tokens, double strength) const {
  const double shift =
      std::exp(mu_ != nullptr ? mu_(tokens, steps)
                              : log_shift_ + log_shift_per_token_ * static_cast<double>(tokens));
  // One less the noise, which a long clip's shift would round to 1.
  const auto signal = [&](int step) { return step / (step + shift * (steps - step)); };
  // A lone step starts from pure noise, where diffusers divides by zero.
  const double stretch = last_noise_ > 0 && steps > 1 ? (1 - last_noise_) / signal(steps - 1) : 1;
  std::vector<float> noises;
  noises.reserve(steps + 1);
  const int skipped = std::min(steps - 1, static_cast<int>(steps - steps * strength));
  for (int step = skipped; step < steps; ++step)
    noises.push_back(static_cast<float>(1 - signal(step) * stretch));
  return std::make_unique<FlowSampler>(std::move(noises), static_cast<float>(training_steps_));
}

}  // namespace tessera::tasks
