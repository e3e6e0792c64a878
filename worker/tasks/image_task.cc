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

v1::ModelInfo ImageTask::Describe(const models::DiffusionModel& model) {
  const SamplerRegistry samplers(model.scheduler);
  v1::ModelInfo info =
      DescribeDiffusion(model, std::min<int64_t>(kMaxSteps, samplers.training_steps()));
  for (const std::string& name : samplers.names()) info.add_schedulers(name);
  info.mutable_defaults()->set_scheduler(samplers.default_name());
  info.set_needs_mask(model.only_inpaints());
  if (model.denoiser.deepest_level() > 0)
    info.mutable_limits()->set_max_cache_interval(kMaxCacheInterval);
  info.set_band_multiple(1 << (model.autoencoder.latent().level + model.denoiser.deepest_level()));
  for (const auto& [name, control] : model.controlnets) info.add_controlnets(name);
  if (model.autoencoder.encoder) {
    if (!model.only_inpaints())
      info.set_default_strength(static_cast<float>(model.defaults.strength));
    info.set_default_inpaint_strength(static_cast<float>(model.defaults.inpaint_strength));
  }
  return info;
}

ImageTask::ImageTask(const models::DiffusionModel& model, const at::TensorOptions& options,
                     bool starts, const TextEncoding& text)
    : DiffusionTask(model, options, starts, text), samplers_(model.scheduler) {
  if (starts) inputs_.emplace(model, options);
}

absl::StatusOr<std::unique_ptr<Job>> ImageTask::NewJob(const JobStart& start) const {
  const v1::GenerateRequest& request = start.spec.generate();
  auto sampler = samplers_.Make(request.scheduler(), request.steps(), AsTyped(StrengthOf(request)));
  if (!sampler.ok()) return sampler.status();
  auto job = std::make_unique<DiffusionJob>(start, guidance(),
                                            OnePhase(request, *std::move(sampler)), options());
  if (inputs_) job->Begin(inputs_->SourceOf(request, start.encoder_tile_values));
  return job;
}

}  // namespace tessera::tasks
