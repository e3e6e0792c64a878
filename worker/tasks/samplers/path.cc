#include "worker/tasks/samplers/path.h"

#include <cmath>

#include <absl/strings/str_cat.h>

namespace tessera::tasks {

NoiseLevel NoiseLevel::OfSignalShare(double share) {
  return {.signal = std::sqrt(share), .noise = std::sqrt(1 - share)};
}

NoiseLevel NoiseLevel::OfSigma(double sigma) {
  const double spread = std::hypot(sigma, 1.0);
  return {.signal = 1 / spread, .noise = sigma / spread};
}

double NoiseLevel::LengthTo(const NoiseLevel& other) const {
  return std::log(noise / signal) - std::log(other.noise / other.signal);
}

at::Tensor NoiseLevel::Mix(const at::Tensor& clean, const at::Tensor& unit_noise) const {
  return (clean * signal).add_(unit_noise, noise);
}

// At unit variance, the latents and the velocity are the two parts turned by an angle.
at::Tensor NoiseLevel::CleanPart(const at::Tensor& latents, const at::Tensor& prediction,
                                 Prediction kind) const {
  if (kind == Prediction::kSample) return prediction.clone();
  if (kind == Prediction::kEpsilon) return latents.sub(prediction, noise).div_(signal);
  const double spread = std::hypot(signal, noise);
  return (latents * (signal / (spread * spread))).sub_(prediction, noise / spread);
}

at::Tensor NoiseLevel::NoisePart(const at::Tensor& latents, const at::Tensor& prediction,
                                 Prediction kind) const {
  if (kind == Prediction::kEpsilon) return prediction;
  if (kind == Prediction::kSample) return latents.sub(prediction, signal).div_(noise);
  const double spread = std::hypot(signal, noise);
  return (latents * (noise / (spread * spread))).add_(prediction, signal / spread);
}

Blend NoiseLevel::CleanBlend(Prediction kind) const {
  if (kind == Prediction::kSample) return {0, 1};
  if (kind == Prediction::kEpsilon) return {1 / signal, -noise / signal};
  const double spread = std::hypot(signal, noise);
  return {signal / (spread * spread), -noise / spread};
}

Blend NoiseLevel::NoiseBlend(Prediction kind) const {
  if (kind == Prediction::kEpsilon) return {0, 1};
  if (kind == Prediction::kSample) return {1 / noise, -signal / noise};
  const double spread = std::hypot(signal, noise);
  return {noise / (spread * spread), signal / spread};
}

absl::Status RepeatedLevelError(float timestep) {
  return absl::InvalidArgumentError(
      absl::StrCat("would visit the noise level of timestep ", timestep, " twice"));
}

at::Tensor PathSampler::InitialLatents(const at::Tensor& unit_noise) const {
  return path_.initial_spread ? unit_noise * *path_.initial_spread : unit_noise;
}

at::Tensor PathSampler::DenoiserInput(const at::Tensor& latents, int step) const {
  if (!path_.initial_spread) return latents;
  return latents / std::hypot(level(step).noise, path_.edm_data_spread.value_or(1));
}

Blend PathSampler::EstimateBlend(int step) const {
  if (!path_.edm_data_spread) return level(step).CleanBlend(path_.prediction);
  const double sigma = level(step).noise;
  const double data_share = *path_.edm_data_spread / std::hypot(sigma, *path_.edm_data_spread);
  return {data_share * data_share,
          (path_.prediction == Prediction::kVelocity ? -sigma : sigma) * data_share};
}

std::optional<LinearStep> PathSampler::Linear(int step, Blend next, double extra,
                                              bool draws_noise) const {
  if (path_.clip) return std::nullopt;
  const Blend estimate = EstimateBlend(step);
  return LinearStep{{static_cast<float>(next.latents), static_cast<float>(next.prediction),
                     static_cast<float>(extra), static_cast<float>(estimate.latents),
                     static_cast<float>(estimate.prediction)},
                    draws_noise};
}

at::Tensor PathSampler::AddNoise(const at::Tensor& clean, const at::Tensor& unit_noise,
                                 int step) const {
  return level(step).Mix(clean, unit_noise);
}

at::Tensor PathSampler::Estimate(const at::Tensor& latents, const at::Tensor& prediction,
                                 int step) const {
  const Blend blend = EstimateBlend(step);
  at::Tensor clean = path_.edm_data_spread
                         ? (latents * blend.latents).add_(prediction, blend.prediction)
                         : level(step).CleanPart(latents, prediction, path_.prediction);
  if (path_.clip) clean.clamp_(-*path_.clip, *path_.clip);
  return clean;
}

}  // namespace tessera::tasks
