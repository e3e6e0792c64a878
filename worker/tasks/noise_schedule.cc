#include "worker/tasks/noise_schedule.h"

#include <algorithm>
#include <cmath>
#include <string>

#include <ATen/ATen.h>

namespace tessera::tasks {
namespace {

// In fp32 and through ATen, to round as diffusers does.
std::vector<float> TrainingSigmas(const weights::Config& config) {
  const int64_t count = config.Size("num_train_timesteps", 1000);
  const auto read_beta = [&](const std::string& key, double fallback) {
    const double beta = config.Get(key, fallback);
    if (beta <= 0 || beta >= 1) config.Refuse(key, "must lie between 0 and 1");
    return beta;
  };
  const double first = read_beta("beta_start", 0.0001);
  const double last = read_beta("beta_end", 0.02);
  const at::Tensor betas =
      config.Choice("beta_schedule", {"linear", "scaled_linear"}) == "linear"
          ? at::linspace(first, last, count, at::kFloat)
          : at::linspace(std::sqrt(first), std::sqrt(last), count, at::kFloat).square();
  const at::Tensor signal = (1 - betas).cumprod(0);
  const at::Tensor sigmas = ((1 - signal) / signal).sqrt();
  return {sigmas.data_ptr<float>(), sigmas.data_ptr<float>() + count};
}

}  // namespace

NoiseSchedule::NoiseSchedule(const weights::Config& config)
    : sigmas_(TrainingSigmas(config)), steps_offset_(config.Get<int64_t>("steps_offset", 0)) {
  config.RequireIfPresent({{"final_sigmas_type", R"("zero")"},
                           {"interpolation_type", R"("linear")"},
                           {"rescale_betas_zero_snr", "false"},
                           {"timestep_type", R"("discrete")"},
                           {"trained_betas", "null"},
                           {"use_beta_sigmas", "false"},
                           {"use_exponential_sigmas", "false"},
                           {"use_karras_sigmas", "false"}});
  const std::string target =
      config.Choice("prediction_type", {"epsilon", "v_prediction", "sample"});
  prediction_ = target == "epsilon"  ? Prediction::kEpsilon
                : target == "sample" ? Prediction::kSample
                                     : Prediction::kVelocity;
  const std::string spacing =
      config.Choice("timestep_spacing", {"linspace", "leading", "trailing"});
  spacing_ = spacing == "linspace"  ? Spacing::kLinspace
             : spacing == "leading" ? Spacing::kLeading
                                    : Spacing::kTrailing;
}

std::vector<float> NoiseSchedule::Timesteps(int64_t steps) const {
  const auto trained = static_cast<double>(training_steps());
  std::vector<float> timesteps;
  if (spacing_ == Spacing::kTrailing) {
    // NumPy's arange: its length and its stride both carry the rounding error of `ratio`.
    const double ratio = trained / static_cast<double>(steps);
    const double stride = (trained - ratio) - trained;
    for (int i = 0; i < std::ceil(trained / ratio); ++i) {
      timesteps.push_back(static_cast<float>(std::nearbyint(trained + i * stride) - 1));
    }
    return timesteps;
  }
  const int64_t whole_stride = training_steps() / steps;
  const double even_stride = steps == 1 ? 0 : (trained - 1) / static_cast<double>(steps - 1);
  for (int64_t i = steps - 1; i >= 0; --i) {
    timesteps.push_back(spacing_ == Spacing::kLeading
                            ? static_cast<float>(i * whole_stride + steps_offset_)
                            : static_cast<float>(static_cast<double>(i) * even_stride));
  }
  return timesteps;
}

float NoiseSchedule::SigmaAt(float timestep) const {
  const double position = std::clamp<double>(timestep, 0, static_cast<double>(sigmas_.size() - 1));
  const double below = std::floor(position);
  return static_cast<float>(std::lerp(double{sigmas_[static_cast<size_t>(below)]},
                                      double{sigmas_[static_cast<size_t>(std::ceil(position))]},
                                      position - below));
}

}  // namespace tessera::tasks
