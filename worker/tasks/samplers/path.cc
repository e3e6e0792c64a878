#include "worker/tasks/samplers/path.h"

#include <cmath>

namespace tessera::tasks {

NoiseLevel NoiseLevel::OfSignalShare(double share) {
  return {.signal = std::sqrt(share), .noise = std::sqrt(1 - share)};
}

NoiseLevel NoiseLevel::OfSigma(double sigma) {
  const double spread = std::hypot(sigma, 1.0);
  return {.signal = 1 / spread, .noise = sigma / spread};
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
  at::Tensor clean = level(step).CleanPart(latents, prediction, path_.prediction);
  if (path_.clip) clean.clamp_(-*path_.clip, *path_.clip);
  return clean;
}

}  // namespace tessera::tasks
