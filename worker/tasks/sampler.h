#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <ATen/ATen.h>

#include "worker/tasks/noise_schedule.h"

namespace tessera::tasks {

// Takes one picture from noise to clean latents. All tensors are fp32. `step` indexes timesteps().
class Sampler {
 public:
  virtual ~Sampler() = default;

  // The denoiser runs once for each.
  virtual const std::vector<float>& timesteps() const = 0;
  virtual at::Tensor InitialLatents(const at::Tensor& unit_noise) const = 0;
  virtual at::Tensor DenoiserInput(const at::Tensor& latents, int step) const = 0;
  // The clean latents that a prediction points to.
  virtual at::Tensor Estimate(const at::Tensor& latents, const at::Tensor& prediction,
                              int step) const = 0;
  virtual at::Tensor Advance(const at::Tensor& latents, const at::Tensor& prediction, int step) = 0;
};

// diffusers' EulerDiscreteScheduler (Karras et al. 2022, algorithm 2, without churn).
std::unique_ptr<Sampler> MakeEulerSampler(const NoiseSchedule& schedule, int64_t steps);

}  // namespace tessera::tasks
