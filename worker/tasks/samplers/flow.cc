#include "worker/tasks/samplers/flow.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include <absl/strings/str_cat.h>

#include "worker/tasks/samplers/fallback.h"
#include "worker/tasks/samplers/ramp.h"
#include "worker/weights/model_error.h"

namespace tessera::tasks {
namespace {

constexpr std::array kFlowRamps = {Spacing::kKarras, Spacing::kExponential, Spacing::kBeta};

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
                     const NoiseSource& /*noise*/, SamplerHistory& /*history*/) const override {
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

std::vector<std::string> FlowSchedule::Names() {
  std::vector<std::string> names = {kName};
  for (const Spacing ramp : kFlowRamps) names.push_back(absl::StrCat(kName, SuffixOf(ramp)));
  return names;
}

FlowSchedule::FlowSchedule(const weights::Config& config, Mu mu)
    : training_steps_(static_cast<double>(config.Size("num_train_timesteps", 1000))),
      last_noise_(config.Get("shift_terminal", 0.0)) {
  config.RequireIfPresent({{"invert_sigmas", "false"}});
  try {
    config.Choice("_class_name", {"FlowMatchEulerDiscreteScheduler"});
    ramp_ = ReadRamp(config);
    config.RequireIfPresent(
        {{"stochastic_sampling", "false"}, {"time_shift_type", R"("exponential")"}});
  } catch (const weights::ModelError& error) {
    WarnOfFallback(error.what(), kName);
  }
  if (last_noise_ < 0 || last_noise_ >= 1)
    config.Refuse("shift_terminal", "must be from 0 to below 1");
  if (!config.Get("use_dynamic_shifting", false)) {
    // The multistep solvers have their own name for it.
    const char* key = config.Get("use_flow_sigmas", false) ? "flow_shift" : "shift";
    const double shift = config.Get(key, 1.0);
    if (shift <= 0) config.Refuse(key, "must be above 0");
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

std::unique_ptr<Sampler> FlowSchedule::Make(int steps, int64_t tokens, double strength,
                                            const std::string& name) const {
  const double shift =
      std::exp(mu_ != nullptr ? mu_(tokens, steps)
                              : log_shift_ + log_shift_per_token_ * static_cast<double>(tokens));
  // One less the noise, which a long clip's shift would round to 1.
  const auto signal = [&](int step) { return step / (step + shift * (steps - step)); };
  // A lone step starts from pure noise, where diffusers divides by zero.
  const double stretch = last_noise_ > 0 && steps > 1 ? (1 - last_noise_) / signal(steps - 1) : 1;
  std::vector<double> noises(steps);
  for (int step = 0; step < steps; ++step) noises[step] = 1 - signal(step) * stretch;
  Spacing ramp = ramp_;
  for (const Spacing named : kFlowRamps) {
    if (name.ends_with(SuffixOf(named))) ramp = named;
  }
  if (IsRamp(ramp)) noises = Ramp(ramp, steps, noises.front(), noises.back());
  const int skipped = std::min(steps - 1, static_cast<int>(steps - steps * strength));
  return std::make_unique<FlowSampler>(std::vector<float>(noises.begin() + skipped, noises.end()),
                                       static_cast<float>(training_steps_));
}

}  // namespace tessera::tasks
