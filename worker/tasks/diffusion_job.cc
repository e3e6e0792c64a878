#include "worker/tasks/diffusion_job.h"

#include <algorithm>
#include <utility>

#include <ATen/CPUGeneratorImpl.h>

#include "worker/kernels/choice.h"
#include "worker/kernels/ops.h"
#include "worker/tasks/upscale.h"

namespace tessera::tasks {

DiffusionJob::DiffusionJob(const JobStart& start, const models::Guidance& guidance,
                           std::vector<SamplingPhase> phases,
                           const at::TensorOptions& denoiser_options)
    : sampling_(std::move(phases)),
      guidance_rescale_(start.spec.generate().guidance_rescale()),
      preview_interval_(start.spec.generate().preview_interval()),
      upscaler_(start.spec.generate().hires_upscaler()),
      denoiser_dtype_(denoiser_options.dtype().toScalarType()),
      generator_(at::detail::createCPUGenerator(start.seed)) {
  const v1::GenerateRequest& request = start.spec.generate();
  if (start.spec.branches() == 2) prompt_weight_ = request.guidance() + guidance.weight_offset;
  // Even at a strength of 1, diffusers' img2img starts from the noised image.
  keeps_nothing_ = request.image().empty() || (!request.mask().empty() && request.strength() == 1);
  std::vector<float> timesteps;
  for (const SamplingPhase& phase : sampling_) {
    const std::vector<float>& own = phase.sampler->timesteps();
    const int whole = static_cast<int>(own.size());
    phases_.push_back(
        {phase.backbone, phase.size, whole - phase.steps_left, phase.is_steered ? whole : 0});
    timesteps.insert(timesteps.end(), own.begin(), own.end() - phase.steps_left);
  }
  timesteps_ = kernels::Upload(at::tensor(timesteps), denoiser_options.device());
}

// On the CPU and channels first, as diffusers draws it: the seed names the image.
at::Tensor DiffusionJob::DrawOnHost(const Shape& latent, at::Generator& generator) const {
  return at::randn({latent.channels, latent.frames, latent.extent.height, latent.extent.width},
                   generator, at::kFloat)
      .permute({1, 2, 3, 0});
}

at::Tensor DiffusionJob::DrawNoise(const Shape& latent) {
  return kernels::Upload(DrawOnHost(latent, generator_).contiguous(), timesteps_.device());
}

// The draws are in diffusers' order, with the one that it makes and does not use.
void DiffusionJob::Begin(const Source& source) {
  const SamplingPhase& first = sampling_.front();
  const auto sample = [&](const Encoded& encoded) {
    return at::addcmul(encoded.mean, encoded.deviation, DrawNoise(first.latent));
  };
  const at::Tensor image = source.image.mean.defined() ? sample(source.image) : at::Tensor();
  const at::Tensor noise = DrawNoise(first.latent);
  latents_ = keeps_nothing_ ? first.sampler->InitialLatents(noise)
                            : first.sampler->AddNoise(image, noise, 0);
  if (source.masked.mean.defined()) {
    surroundings_ = at::cat({source.mask, sample(source.masked)}, 3);
  } else if (source.mask.defined()) {
    DrawNoise(first.latent);
    mask_ = source.mask;
    original_ = image;
    first_noise_ = noise;
  }
}

at::Tensor DiffusionJob::EnterPhase(const SamplingPhase& phase) {
  return phase.sampler->AddNoise(Upscaled(latents_, phase.latent.extent, upscaler_),
                                 DrawNoise(phase.latent), 0);
}

bool DiffusionJob::HasPreviewAfter(int completed_steps) const {
  return preview_interval_ > 0 && completed_steps % preview_interval_ == 0 &&
         completed_steps < total_steps();
}

std::optional<Job::Shape> DiffusionJob::ShapeToDecode(int completed_steps) const {
  const int last = completed_steps - 1;
  if (completed_steps == total_steps()) return LatentAt(last);
  if (HasPreviewAfter(completed_steps)) return Shape{PreviewExtent(last), LatentAt(last).channels};
  return std::nullopt;
}

Extent DiffusionJob::PreviewExtent(int step) const {
  constexpr int64_t kLongestSide = 32;
  Extent extent = LatentAt(step).extent.AtLevel(2);
  while (std::max(extent.height, extent.width) > kLongestSide) extent = extent.AtLevel(1);
  return extent;
}

at::Tensor DiffusionJob::Arranged(const at::Tensor& latents, int step) const {
  const auto [height, width] = ExtentAt(step);
  return latents.view({1, height, width, -1});
}

at::Tensor DiffusionJob::Input(int step) const {
  const auto [phase, own_step] = Locate(step);
  const at::Tensor input =
      Arranged(sampling_[phase].sampler->DenoiserInput(latents_, own_step), step);
  return (surroundings_.defined() ? at::cat({input, surroundings_}, 3) : input).to(denoiser_dtype_);
}

at::Tensor DiffusionJob::Guided(at::TensorList predictions) const {
  at::Tensor prompted = predictions[0].to(at::kFloat);
  if (!prompt_weight_) return prompted;
  at::Tensor guided = at::lerp(predictions[1].to(at::kFloat), prompted, *prompt_weight_);
  if (guidance_rescale_ == 0) return guided;
  // After Lin et al., WACV 2024, section 3.4.
  return at::lerp(guided, guided * (prompted.std() / guided.std()), guidance_rescale_);
}

at::Tensor DiffusionJob::NextLatents(at::TensorList predictions, int step) {
  const auto [index, own_step] = Locate(step);
  const SamplingPhase& phase = sampling_[index];
  const bool may_fuse =
      guidance_rescale_ == 0 && kernels::OpsFor(latents_.device()).Uses(kernels::Form::kSampler);
  const std::optional<LinearStep> linear =
      may_fuse ? phase.sampler->LinearStepAt(own_step) : std::nullopt;
  if (!linear) {
    return phase.sampler->Advance(
        latents_, Guided(predictions).view_as(latents_), own_step,
        [&] { return DrawNoise(phase.latent); }, history_);
  }
  kernels::SamplerOperands operands = {.latents = latents_, .prompted = predictions[0]};
  if (linear->draws_noise) {
    operands.extra = DrawNoise(phase.latent);
  } else if (linear->weights.extra != 0) {
    operands.extra = estimate_;
  }
  if (prompt_weight_) {
    operands.unprompted = predictions[1];
    operands.guidance = *prompt_weight_;
  }
  const kernels::SamplerResult result = kernels::SamplerStep(operands, linear->weights);
  estimate_ = result.estimate;
  return result.latents;
}

std::optional<Piece> DiffusionJob::Advance(at::TensorList predictions, int step) {
  const auto [phase, own_step] = Locate(step);
  const Sampler& sampler = *sampling_[phase].sampler;
  const bool is_clean = own_step + 1 == std::ssize(sampler.timesteps());
  if (HasPreviewAfter(step + 1)) {
    const auto [height, width] = PreviewExtent(step);
    at::Tensor estimate =
        sampler.Estimate(latents_, Guided(predictions).view_as(latents_), own_step);
    if (mask_.defined()) estimate = at::lerp(original_, estimate, mask_);
    preview_latents_ =
        at::adaptive_avg_pool2d(estimate.slice(0, 0, 1).permute({0, 3, 1, 2}), {height, width})
            .permute({0, 2, 3, 1})
            .contiguous();
  }
  latents_ = NextLatents(predictions, step);
  if (mask_.defined()) {
    latents_ =
        at::lerp(is_clean ? original_ : sampler.AddNoise(original_, first_noise_, own_step + 1),
                 latents_, mask_);
  }
  if (own_step + 1 == phases_[phase].steps) history_.clear();
  if (is_clean && phase + 1 < sampling_.size()) latents_ = EnterPhase(sampling_[phase + 1]);
  return std::nullopt;
}

std::vector<at::Tensor> DiffusionJob::Save() const {
  std::vector<at::Tensor> saved = {generator_.get_state()};
  for (const auto member : kSavedTensors) saved.push_back(this->*member);
  saved.insert(saved.end(), history_.begin(), history_.end());
  return saved;
}

void DiffusionJob::Restore(const std::vector<at::Tensor>& saved, int /*completed_steps*/) {
  TORCH_CHECK(saved.size() > kSavedTensors.size(),
              "too few tensors for a saved job: ", saved.size());
  auto next = saved.begin();
  generator_.set_state(*next++);
  for (const auto member : kSavedTensors) this->*member = *next++;
  history_.assign(next, saved.end());
}

}  // namespace tessera::tasks
