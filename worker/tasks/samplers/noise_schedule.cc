#include "worker/tasks/samplers/noise_schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include <absl/strings/str_cat.h>

namespace tessera::tasks {
namespace {

bool IsBeta(double value) { return value > 0 && value < 1; }

// Nichol and Dhariwal 2021, section 3.2.
std::vector<double> CosineBetas(int64_t count) {
  const auto share = [count](int64_t timestep) {
    const double time = static_cast<double>(timestep) / static_cast<double>(count);
    return std::pow(std::cos((time + 0.008) / 1.008 * std::numbers::pi / 2), 2);
  };
  std::vector<double> betas(count);
  for (int64_t i = 0; i < count; ++i) betas[i] = std::min(1 - share(i + 1) / share(i), 0.999);
  return betas;
}

// The schedule is made in fp32 and through ATen, to round as diffusers does.
at::Tensor ReadBetas(const weights::Config& config) {
  if (IsEdm(config)) config.Refuse("_class_name", "has no list of timesteps to train or step on");
  const int64_t count = ReadTrainingSteps(config);
  if (config.Has("trained_betas")) {
    const auto betas = config.Get<std::vector<double>>("trained_betas");
    if (std::ssize(betas) != count || !std::all_of(betas.begin(), betas.end(), IsBeta)) {
      config.Refuse("trained_betas", absl::StrCat("must list ", count, " numbers between 0 and 1"));
    }
    return at::tensor(betas, at::kFloat);
  }
  const std::string shape =
      config.Choice("beta_schedule", {"linear", "scaled_linear", "squaredcos_cap_v2"});
  if (shape == "squaredcos_cap_v2") return at::tensor(CosineBetas(count), at::kFloat);
  const auto read_beta = [&](const std::string& key, double fallback) {
    const double beta = config.Get(key, fallback);
    if (!IsBeta(beta)) config.Refuse(key, "must lie between 0 and 1");
    return beta;
  };
  const double first = read_beta("beta_start", 0.0001);
  const double last = read_beta("beta_end", 0.02);
  if (shape == "linear") return at::linspace(first, last, count, at::kFloat);
  return at::linspace(std::sqrt(first), std::sqrt(last), count, at::kFloat).square();
}

// Lin et al. 2023, algorithm 1: stretches the signal so that it starts as before and ends at 0.
at::Tensor WithZeroTerminalSnr(const at::Tensor& shares) {
  const at::Tensor signal = shares.sqrt();
  const at::Tensor wanted =
      ((signal - signal[-1]) * (signal[0] / (signal[0] - signal[-1]))).square();
  // By way of the betas, for their rounding.
  const at::Tensor betas = 1 - wanted / at::cat({at::ones(1), wanted.slice(0, 0, -1)});
  return (1 - betas).cumprod(0);
}

std::vector<float> ReadSignalShares(const weights::Config& config) {
  at::Tensor shares = (1 - ReadBetas(config)).cumprod(0);
  const auto first = shares[0].item<float>();
  const auto last = shares[-1].item<float>();
  if (first == 1 || last == first || !std::isnormal(last)) {
    config.Refuse(config.Has("trained_betas") ? "trained_betas" : "beta_schedule",
                  "has betas too small or too large for fp32");
  }
  if (ReadFlag(config, "rescale_betas_zero_snr", false)) shares = WithZeroTerminalSnr(shares);
  return {shares.data_ptr<float>(), shares.data_ptr<float>() + shares.numel()};
}

Prediction ReadPrediction(const weights::Config& config) {
  const std::string name = config.Choice("prediction_type", {"epsilon", "v_prediction", "sample"});
  if (name == "epsilon") return Prediction::kEpsilon;
  return name == "sample" ? Prediction::kSample : Prediction::kVelocity;
}

}  // namespace

NoiseSchedule::NoiseSchedule(const weights::Config& config)
    : signal_shares_(ReadSignalShares(config)), prediction_(ReadPrediction(config)) {}

absl::StatusOr<SamplerPath> NoiseSchedule::PathThrough(std::span<const float> timesteps,
                                                       std::optional<double> clip) const {
  SamplerPath path{
      .timesteps = {timesteps.begin(), timesteps.end()}, .prediction = prediction_, .clip = clip};
  for (const float timestep : timesteps) {
    const auto index = static_cast<int64_t>(timestep);
    if (absl::Status status = CheckTimestep(index); !status.ok()) return status;
    path.levels.push_back(NoiseLevel::OfSignalShare(signal_shares_[index]));
  }
  path.levels.push_back({.signal = 1, .noise = 0});
  return path;
}

absl::Status NoiseSchedule::CheckTimestep(int64_t timestep) const {
  if (timestep < 0 || timestep >= training_steps()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "would visit timestep ", timestep, ", and the model has 0 to ", training_steps() - 1));
  }
  if (signal_shares_[timestep] == 0 && prediction_ == Prediction::kEpsilon) {
    return absl::InvalidArgumentError(
        absl::StrCat("would visit timestep ", timestep,
                     ", where rescale_betas_zero_snr leaves epsilon prediction no signal"));
  }
  return absl::OkStatus();
}

NoiseLevel NoiseSchedule::LevelAt(int64_t timestep, bool ends_clean) const {
  if (timestep < 0 && ends_clean) return {.signal = 1, .noise = 0};
  return NoiseLevel::OfSignalShare(signal_shares_.at(std::max<int64_t>(timestep, 0)));
}

bool StatesBetas(const weights::Config& config) {
  const auto shape = config.Get<std::string>("beta_schedule", "");
  return config.Has("trained_betas") || shape.starts_with("squaredcos") ||
         (!shape.empty() && config.Has("beta_start") && config.Has("beta_end"));
}

bool IsEdm(const weights::Config& config) {
  return config.Get<std::string>("_class_name", "").starts_with("EDM") && !StatesBetas(config);
}

weights::Config WithSdBetas(weights::Config config, const std::string& shape) {
  if (IsEdm(config)) return config;
  if (!config.Has("beta_start")) config = config.With("beta_start", "0.00085");
  if (!config.Has("beta_end")) config = config.With("beta_end", "0.012");
  if (config.Has("beta_schedule")) return config;
  return config.With("beta_schedule", absl::StrCat("\"", shape, "\""));
}

weights::Config WithoutKeys(weights::Config config, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (config.Has(key)) config = config.With(key, "null");
  }
  return config;
}

int64_t ReadTrainingSteps(const weights::Config& config) {
  const int64_t count = config.Size("num_train_timesteps", 1000);
  if (count < 2) config.Refuse("num_train_timesteps", "must be at least 2");
  return count;
}

bool ReadFlag(const weights::Config& config, const std::string& key, bool fallback) {
  return !config.IsNull(key) && config.Get(key, fallback);
}

std::optional<double> ReadClip(const weights::Config& config, bool clips_by_default) {
  config.RequireIfPresent({{"thresholding", "false"}});
  if (!ReadFlag(config, "clip_sample", clips_by_default)) return std::nullopt;
  const double range = config.Get("clip_sample_range", 1.0);
  if (range <= 0 || range > 1e30) config.Refuse("clip_sample_range", "must lie between 0 and 1e30");
  return range;
}

}  // namespace tessera::tasks
