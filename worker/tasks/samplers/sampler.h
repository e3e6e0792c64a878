#pragma once

#include <functional>
#include <optional>
#include <vector>

#include <ATen/ATen.h>

#include "worker/kernels/ops.h"

namespace tessera::tasks {

// Returns the next unit noise, shaped like the latents.
using NoiseSource = std::function<at::Tensor()>;

// A step that is a weighted sum, and so one kernel.
struct LinearStep {
  kernels::StepWeights weights;
  // The extra term is fresh noise, or else the previous step's estimate.
  bool draws_noise = false;
};

// Takes one image from noise to clean latents. Tensors are fp32, of any shape and on any device,
// and no call waits for that device. `step` indexes timesteps().
class Sampler {
 public:
  virtual ~Sampler() = default;

  // The denoiser runs once for each. There may be more than the steps that were asked for.
  virtual const std::vector<float>& timesteps() const = 0;
  virtual at::Tensor InitialLatents(const at::Tensor& unit_noise) const = 0;
  // The latents of a known image as they would stand before `step`.
  virtual at::Tensor AddNoise(const at::Tensor& clean, const at::Tensor& unit_noise,
                              int step) const = 0;
  // May be `latents` itself.
  virtual at::Tensor DenoiserInput(const at::Tensor& latents, int step) const = 0;
  // The clean latents that a prediction points to.
  virtual at::Tensor Estimate(const at::Tensor& latents, const at::Tensor& prediction,
                              int step) const = 0;
  // Call for steps 0, 1, 2... in order. Draws from `noise` exactly when diffusers does. The caller
  // may overwrite the arguments and the result afterwards.
  virtual at::Tensor Advance(const at::Tensor& latents, const at::Tensor& prediction, int step,
                             const NoiseSource& noise) = 0;
  // What Advance does, to within rounding. A sampler has one for every step or for none, and a run
  // that uses them does not call Advance.
  virtual std::optional<LinearStep> LinearStepAt(int /*step*/) const { return std::nullopt; }
};

}  // namespace tessera::tasks
