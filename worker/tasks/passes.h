// A request's passes through the noise schedule, and the sampler of each.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include <absl/status/statusor.h>

#include "worker/models/diffusion_model.h"
#include "worker/tasks/samplers/flow.h"
#include "worker/tasks/samplers/registry.h"

namespace tessera::tasks {

// The last steps of a schedule.
struct SamplingPass {
  std::string scheduler;
  Extent size;          // In pixels.
  int steps = 0;        // Of the whole schedule...
  double strength = 1;  // ...and the share of them that is taken.
};

SamplingPass FirstPass(const v1::GenerateRequest& request);

// Makes one model's samplers, whether it matches flow or not.
class PassSamplers {
 public:
  using SamplerOrRefusal = absl::StatusOr<std::unique_ptr<Sampler>>;

  // Throws ModelError.
  explicit PassSamplers(const models::DiffusionModel& model);

  SamplerOrRefusal Make(const SamplingPass& pass) const;

  // As in AUTOMATIC1111, it takes `hires_steps` whatever its strength.
  SamplingPass HiresPass(const v1::GenerateRequest& request) const;

  // For the steps of the pass whose timesteps lie after that share of the noise schedule, as with
  // diffusers' `denoising_start`. Not for flow matching.
  SamplerOrRefusal MakeFrom(SamplingPass pass, double share) const;

 private:
  // The strength that takes exactly so many of the steps.
  double StrengthFor(int taken, int steps) const;

  // It has one of these two.
  std::optional<SamplerRegistry> registry_;
  std::optional<FlowSchedule> flow_;
  int64_t token_side_;  // In pixels.
};

}  // namespace tessera::tasks
