#include "worker/tasks/image_task.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include <absl/strings/str_cat.h>

#include "common/base/limits.h"
#include "worker/tasks/step_shares.h"
#include "worker/tasks/token_job.h"

namespace tessera::tasks {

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
                     bool starts, const TextEncoding& text,
                     std::unique_ptr<const ImageTask> refiner)
    : DiffusionTask(model, options, starts, text),
      samplers_(model),
      sampling_(model.sampling),
      refiner_(std::move(refiner)) {
  if (starts) inputs_.emplace(model, options);
}

int64_t ImageTask::weight_bytes() const {
  return DiffusionTask::weight_bytes() + (inputs_ ? inputs_->weight_bytes() : 0) +
         (refiner_ ? refiner_->DiffusionTask::weight_bytes() : 0);
}

int ImageTask::CountChunks(const JobSpec& spec) const {
  const int64_t chunk = std::max<int64_t>(1, denoiser().text_tokens());
  int64_t most = chunk;
  for (int branch = 0; branch < spec.branches(); ++branch) {
    int64_t tokens = 0;
    // What a UNet attends to is [tokens, channels].
    for (const auto& [name, shape] : DiffusionTask::ShapesOf(spec, {}, branch))
      tokens += shape.sizes.size() == 2 ? shape.sizes[0] : 0;
    most = std::max(most, tokens);
  }
  return static_cast<int>((most + chunk - 1) / chunk);
}

ConditioningShapes ImageTask::ShapesOf(const JobSpec& spec, const Job::Phase& phase,
                                       int branch) const {
  return TaskOf(phase).DiffusionTask::ShapesOf(spec, phase, branch);
}

std::unique_ptr<nn::StepCache> ImageTask::NewStepCache(const JobSpec& spec,
                                                       const Job::Phase& phase) const {
  return TaskOf(phase).DiffusionTask::NewStepCache(spec, phase);
}

// LoRAs are the main model's.
nn::Conditioning ImageTask::Condition(const JobSpec& spec, const Job::Phase& phase, int branch,
                                      const models::Adapters& adapters) const {
  return TaskOf(phase).DiffusionTask::Condition(
      spec, phase, branch, phase.backbone == kRefiner ? models::Adapters() : adapters);
}

absl::StatusOr<ImageTask::Phases> ImageTask::PhasesOf(const v1::GenerateRequest& request) const {
  SamplingPass pass = FirstPass(request);
  auto sampler = samplers_.Make(pass);
  if (!sampler.ok()) return sampler.status();
  Phases phases = OnePhase(request, *std::move(sampler));
  if (HasHires(request)) {
    pass = samplers_.HiresPass(request);
    sampler = samplers_.Make(pass);
    if (!sampler.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat("hires fix, whose schedule has hires_steps / hires_strength steps: ",
                       sampler.status().message()));
    }
    phases.push_back({phases[0].backbone,
                      pass.size,
                      {pass.size.AtLevel(latent().level), latent().channels},
                      *std::move(sampler)});
  }
  if (request.has_refiner_start()) {
    const absl::Status status = HandToRefiner(pass, AsTyped(request.refiner_start()), phases);
    if (!status.ok()) return status;
  }
  return phases;
}

absl::Status ImageTask::HandToRefiner(const SamplingPass& pass, double share,
                                      Phases& phases) const {
  auto sampler = refiner_->samplers_.MakeFrom(pass, share);
  if (!sampler.ok()) return sampler.status();
  DiffusionJob::SamplingPhase& last = phases.back();
  const std::vector<float>& whole = last.sampler->timesteps();
  const std::vector<float>& end = (*sampler)->timesteps();
  if (end.size() > whole.size() || std::abs(whole[whole.size() - end.size()] - end[0]) > 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("refiner_start: the refiner's scheduler configuration gives ", pass.scheduler,
                     " other timesteps than the model's does, so it cannot take over"));
  }
  last.steps_left = static_cast<int>(end.size());
  DiffusionJob::SamplingPhase refining = {kRefiner,         last.size,
                                          last.latent,      *std::move(sampler),
                                          /*steps_left=*/0, /*is_steered=*/false};
  if (last.steps_left == std::ssize(whole)) phases.pop_back();
  phases.push_back(std::move(refining));
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Job>> ImageTask::NewJob(const JobStart& start) const {
  if (absl::Status status = CheckPrompts(start.spec); !status.ok()) return status;
  const v1::GenerateRequest& request = start.spec.generate();
  if (request.has_refiner_start()) {
    if (absl::Status status = refiner_->CheckPrompts(start.spec); !status.ok()) return status;
  }
  absl::StatusOr<Phases> phases = PhasesOf(request);
  if (!phases.ok()) return phases.status();
  const bool begins = inputs_ && !start.is_restored;
  std::unique_ptr<DiffusionJob> job;
  if (denoiser().patch_size == 0) {
    job = std::make_unique<DiffusionJob>(start, guidance(), *std::move(phases), options());
  } else {
    TokenJob::Packing packing = {sampling_, denoiser().patch_size};
    for (const DiffusionJob::SamplingPhase& phase : *phases) {
      packing.columns.push_back(DenoiserExtent(denoiser(), phase.size, /*frames=*/1, latent(),
                                               ReferencePixels(start.spec)));
    }
    auto tokens =
        std::make_unique<TokenJob>(start, guidance(), *std::move(phases), options(), packing);
    if (begins) tokens->SetReferences(inputs_->ReferencesOf(start.spec, start.encoder_tile_values));
    job = std::move(tokens);
  }
  if (begins) job->Begin(inputs_->SourceOf(request, start.encoder_tile_values));
  return job;
}

}  // namespace tessera::tasks
