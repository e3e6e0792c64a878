#include "worker/tasks/image_task.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "common/base/limits.h"

namespace tessera::tasks {
namespace {

// The number that was typed: 0.7 and not 0.699999988, of which 10 steps would keep 6.
double AsTyped(float value) {
  std::array<char, 32> digits = {};
  std::to_chars(digits.begin(), digits.end() - 1, value);
  double typed = 0;
  std::from_chars(digits.begin(), digits.end(), typed);
  return typed;
}

}  // namespace

ModelDescription ImageTask::Describe(const models::DiffusionModel& model) {
  const SamplerRegistry samplers(model.scheduler);
  ModelDescription description =
      DescribeDiffusion(model, std::min<int64_t>(kMaxSteps, samplers.training_steps()));
  description.schedulers = samplers.names();
  description.defaults.scheduler = samplers.default_name();
  description.needs_mask = model.only_inpaints();
  if (model.denoiser.deepest_level() > 0) description.max_cache_interval = kMaxCacheInterval;
  description.band_multiple =
      1 << (model.autoencoder.latent().level + model.denoiser.deepest_level());
  for (const auto& [name, control] : model.controlnets) description.controlnets.push_back(name);
  if (model.autoencoder.encoder) {
    if (!model.only_inpaints())
      description.default_strength = static_cast<float>(model.defaults.strength);
    description.default_inpaint_strength = static_cast<float>(model.defaults.inpaint_strength);
  }
  return description;
}

ImageTask::ImageTask(const models::DiffusionModel& model, const at::TensorOptions& options,
                     bool starts)
    : DiffusionTask(model, options, starts), samplers_(model.scheduler) {
  if (starts) inputs_.emplace(model, options);
}

absl::StatusOr<std::unique_ptr<Job>> ImageTask::NewJob(const Request& request) const {
  const ImageSettings& settings = request.settings;
  auto sampler = samplers_.Make(settings.scheduler, settings.steps, AsTyped(settings.strength));
  if (!sampler.ok()) return sampler.status();
  auto job = std::make_unique<DiffusionJob>(request, IsGuided(request), LatentShape(settings),
                                            *std::move(sampler), options());
  if (inputs_) job->Begin(inputs_->SourceOf(request));
  return job;
}

}  // namespace tessera::tasks
