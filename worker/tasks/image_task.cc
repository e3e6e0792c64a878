#include "worker/tasks/image_task.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "common/base/limits.h"
#include "worker/tasks/token_job.h"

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
  v1::ModelInfo info;
  if (model.sampling.matches_flow) {
    info = DescribeFlowMatching(model);
  } else {
    const SamplerRegistry samplers(model.scheduler);
    info = DescribeDiffusion(model, std::min<int64_t>(kMaxSteps, samplers.training_steps()));
    for (const std::string& name : samplers.names()) info.add_schedulers(name);
    info.mutable_defaults()->set_scheduler(samplers.default_name());
  }
  info.mutable_limits()->set_max_references(model.max_references);
  info.set_reference_side(model.reference_side);
  info.set_takes_embeddings(model.takes_embeddings);
  info.set_needs_mask(model.only_inpaints());
  if (model.denoiser.deepest_level() > 0)
    info.mutable_limits()->set_max_cache_interval(kMaxCacheInterval);
  if (model.denoiser.patch_size == 0)
    info.set_band_multiple(
        1 << (model.autoencoder.latent().level + model.denoiser.deepest_level()));
  for (const auto& [name, control] : model.controlnets) info.add_controlnets(name);
  // One that edits from references has no img2img.
  if (model.autoencoder.encoder && (model.max_references == 0 || model.reference_side > 0)) {
    if (!model.only_inpaints())
      info.set_default_strength(static_cast<float>(model.defaults.strength));
    info.set_default_inpaint_strength(static_cast<float>(model.defaults.inpaint_strength));
  }
  return info;
}

ImageTask::ImageTask(const models::DiffusionModel& model, const at::TensorOptions& options,
                     bool starts, const TextEncoding& text)
    : DiffusionTask(model, options, starts, text), sampling_(model.sampling) {
  if (sampling_.matches_flow) {
    flow_.emplace(model.scheduler, sampling_.mu);
  } else {
    samplers_.emplace(model.scheduler);
  }
  if (starts) inputs_.emplace(model, options);
}

absl::StatusOr<std::unique_ptr<Sampler>> ImageTask::NewSampler(
    const v1::GenerateRequest& request) const {
  const double strength = AsTyped(StrengthOf(request));
  if (samplers_) return samplers_->Make(request.scheduler(), request.steps(), strength);
  const int64_t side = std::max(1, denoiser().patch_size);
  return flow_.value().Make(request.steps(), LatentShape(request).extent.pixels() / (side * side),
                            strength);
}

absl::StatusOr<std::unique_ptr<Job>> ImageTask::NewJob(const JobStart& start) const {
  const v1::GenerateRequest& request = start.spec.generate();
  auto sampler = NewSampler(request);
  if (!sampler.ok()) return sampler.status();
  std::vector<DiffusionJob::SamplingPhase> phases = OnePhase(request, *std::move(sampler));
  std::unique_ptr<DiffusionJob> job;
  if (denoiser().patch_size == 0) {
    job = std::make_unique<DiffusionJob>(start, guidance(), std::move(phases), options());
  } else {
    const Extent column = DenoiserExtent(denoiser(), SizeOf(request), /*frames=*/1, latent(),
                                         ReferencePixels(start.spec));
    auto tokens =
        std::make_unique<TokenJob>(start, guidance(), std::move(phases), options(),
                                   TokenJob::Packing{sampling_, denoiser().patch_size, column});
    if (inputs_)
      tokens->SetReferences(inputs_->ReferencesOf(start.spec, start.encoder_tile_values));
    job = std::move(tokens);
  }
  if (inputs_) job->Begin(inputs_->SourceOf(request, start.encoder_tile_values));
  return job;
}

}  // namespace tessera::tasks
