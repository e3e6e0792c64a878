#include "worker/tasks/passes.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include <absl/strings/str_cat.h>

#include "common/job/job_spec.h"
#include "worker/tasks/step_shares.h"

namespace tessera::tasks {

SamplingPass FirstPass(const v1::GenerateRequest& request) {
  return {request.scheduler(), SizeOf(request), request.steps(), AsTyped(StrengthOf(request))};
}

PassSamplers::PassSamplers(const models::DiffusionModel& model)
    : token_side_(int64_t{std::max(1, model.denoiser.patch_size)}
                  << model.autoencoder.latent().level) {
  if (model.sampling.matches_flow) {
    flow_.emplace(model.scheduler, model.sampling.mu);
  } else {
    registry_.emplace(model.scheduler);
  }
}

PassSamplers::SamplerOrRefusal PassSamplers::Make(const SamplingPass& pass) const {
  if (registry_) return registry_->Make(pass.scheduler, pass.steps, pass.strength);
  return flow_.value().Make(pass.steps, pass.size.pixels() / (token_side_ * token_side_),
                            pass.strength, pass.scheduler);
}

// Flow matching rounds the steps that it takes up, and the others round them down.
double PassSamplers::StrengthFor(int taken, int steps) const {
  return taken >= steps ? 1 : (taken + (flow_ ? -0.5 : 0.5)) / steps;
}

SamplingPass PassSamplers::HiresPass(const v1::GenerateRequest& request) const {
  const int steps = static_cast<int>(request.hires_steps() / AsTyped(request.hires_strength()));
  return {request.scheduler(), FinalSizeOf(request), steps,
          StrengthFor(request.hires_steps(), steps)};
}

PassSamplers::SamplerOrRefusal PassSamplers::MakeFrom(SamplingPass pass, double share) const {
  const auto training_steps = static_cast<double>(registry_.value().training_steps());
  const double cutoff = std::nearbyint(training_steps - share * training_steps);
  SamplerOrRefusal longest =
      absl::InvalidArgumentError(absl::StrCat("refiner_start ", share,
                                              ": leaves the refiner none of the steps (lower it, "
                                              "or take more steps or another scheduler)"));
  // A sampler may run the denoiser more than once in a step, so only it can tell where one starts.
  for (int least = 1, most = static_cast<int>(pass.steps * pass.strength); least <= most;) {
    const int taken = (least + most) / 2;
    pass.strength = StrengthFor(taken, pass.steps);
    SamplerOrRefusal sampler = Make(pass);
    if (!sampler.ok()) return sampler;
    if ((*sampler)->timesteps().front() < cutoff) {
      longest = std::move(sampler);
      least = taken + 1;
    } else {
      most = taken - 1;
    }
  }
  return longest;
}

}  // namespace tessera::tasks
