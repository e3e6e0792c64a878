#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include <ATen/ATen.h>

#include "worker/kernels/ops.h"

namespace tessera::tasks {

// Returns the next unit noise, shaped like the latents.
using NoiseSource = std::function<at::Tensor()>;

// All that a run's steps leave for later ones, in an order of the sampler's choosing. It starts
// empty. A sampler replaces these tensors and never writes to them, so a copy of the list is a
// snapshot.
using SamplerHistory = std::vector<at::Tensor>;

// For a part of a history that lists the newest first. The oldest drops out.
inline void PushNewest(std::span<at::Tensor> recent, const at::Tensor& newest) {
  if (recent.empty()) return;
  std::shift_right(recent.begin(), recent.end(), 1);
  recent.front() = newest;
}

// A step that is a weighted sum, and so one kernel.
struct LinearStep {
  kernels::StepWeights weights;
  // The extra term is fresh noise, or else the previous step's estimate.
  bool draws_noise = false;
};

// Takes one image from noise to clean latents. Tensors are fp32, of any shape and on any device,
// and no call waits for that device. `step` indexes timesteps(). A sampler never changes: the
// caller keeps what a run has come to, and so can move it to another rank between any two steps.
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
  // may overwrite `latents`, `prediction` and the result afterwards.
  virtual at::Tensor Advance(const at::Tensor& latents, const at::Tensor& prediction, int step,
                             const NoiseSource& noise, SamplerHistory& history) const = 0;
  // What Advance does, to within rounding. A sampler has one for every step or for none, and a run
  // that uses them does not call Advance.
  virtual std::optional<LinearStep> LinearStepAt(int /*step*/) const { return std::nullopt; }
};

}  // namespace tessera::tasks
