// The mathematics that all samplers share.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include <absl/status/status.h>

#include "worker/tasks/samplers/sampler.h"

namespace tessera::tasks {

enum class Prediction : uint8_t { kEpsilon, kVelocity, kSample };

// So many times the latents, plus so many times the prediction.
struct Blend {
  Blend operator*(double factor) const { return {latents * factor, prediction * factor}; }
  Blend operator+(const Blend& other) const {
    return {latents + other.latents, prediction + other.prediction};
  }

  double latents = 0;
  double prediction = 0;
};

// How noisy latents are: they equal signal * clean + noise * unit noise.
struct NoiseLevel {
  // The level of unit variance at which the signal has this share of it.
  static NoiseLevel OfSignalShare(double share);
  // The level of unit variance at which noise over signal is `sigma`.
  static NoiseLevel OfSigma(double sigma);

  // The way from here to `other`, in log(signal / noise).
  double LengthTo(const NoiseLevel& other) const;

  at::Tensor Mix(const at::Tensor& clean, const at::Tensor& unit_noise) const;
  // The two parts of `latents`, according to the denoiser. The first is always a new tensor.
  at::Tensor CleanPart(const at::Tensor& latents, const at::Tensor& prediction,
                       Prediction kind) const;
  at::Tensor NoisePart(const at::Tensor& latents, const at::Tensor& prediction,
                       Prediction kind) const;

  // The same two, as weights.
  Blend CleanBlend(Prediction kind) const;
  Blend NoiseBlend(Prediction kind) const;

  double signal;
  double noise;
};

// What one run visits, and how it reads the denoiser there.
struct SamplerPath {
  std::vector<float> timesteps;
  std::vector<NoiseLevel> levels;  // One for each timestep, then the level at which the run ends.
  Prediction prediction;
  std::optional<double> clip;  // The largest magnitude of an estimate.
  // Of the first latents, if every level has a signal of 1. Otherwise they have unit variance.
  std::optional<double> initial_spread;
  // EDM's sigma_data, which preconditions the denoiser (Karras et al. 2022, table 1).
  std::optional<double> edm_data_spread;
};

// For a run that would divide by a step of no length.
absl::Status RepeatedLevelError(float timestep);

// All of a sampler but Advance.
class PathSampler : public Sampler {
 public:
  explicit PathSampler(SamplerPath path) : path_(std::move(path)) {}

  const std::vector<float>& timesteps() const final { return path_.timesteps; }
  at::Tensor InitialLatents(const at::Tensor& unit_noise) const final;
  at::Tensor AddNoise(const at::Tensor& clean, const at::Tensor& unit_noise, int step) const final;
  at::Tensor DenoiserInput(const at::Tensor& latents, int step) const final;
  at::Tensor Estimate(const at::Tensor& latents, const at::Tensor& prediction,
                      int step) const final;

 protected:
  const NoiseLevel& level(int step) const { return path_.levels.at(step); }
  Prediction prediction_kind() const { return path_.prediction; }
  Blend EstimateBlend(int step) const;
  // Empty if estimates are clipped.
  std::optional<LinearStep> Linear(int step, Blend next, double extra, bool draws_noise) const;

 private:
  SamplerPath path_;
};

}  // namespace tessera::tasks
