#include "worker/tasks/diffusion_job.h"

#include <algorithm>
#include <utility>

#include <ATen/CPUGeneratorImpl.h>

#include "worker/kernels/choice.h"
#include "worker/kernels/ops.h"

namespace tessera::tasks {

DiffusionJob::DiffusionJob(const Request& request, bool guided, Shape latent,
                           std::unique_ptr<Sampler> sampler,
                           const at::TensorOptions& denoiser_options)
    : latent_(latent),
      sampler_(std::move(sampler)),
      guidance_(guided ? std::optional(request.settings.guidance) : std::nullopt),
      guidance_rescale_(request.guidance_rescale),
      // Even at a strength of 1, diffusers' img2img starts from the noised image.
      keeps_nothing_(request.image.empty() ||
                     (!request.mask.empty() && request.settings.strength == 1)),
      preview_interval_(request.preview_interval),
      denoiser_dtype_(denoiser_options.dtype().toScalarType()),
      generator_(at::detail::createCPUGenerator(request.seed)),
      timesteps_(kernels::Upload(at::tensor(sampler_->timesteps()), denoiser_options.device())) {}

// On the CPU and channels first, as diffusers draws it: the seed names the image.
at::Tensor DiffusionJob::DrawNoise() {
  const at::Tensor noise =
      at::randn({latent_.channels, latent_.frames, latent_.extent.height, latent_.extent.width},
                generator_, at::kFloat);
  return kernels::Upload(noise.permute({1, 2, 3, 0}).contiguous(), timesteps_.device());
}

// The draws are in diffusers' order, with the one that it makes and does not use.
void DiffusionJob::Begin(const Source& source) {
  const auto sample = [&](const Encoded& encoded) {
    return at::addcmul(encoded.mean, encoded.deviation, DrawNoise());
  };
  const at::Tensor image = source.image.mean.defined() ? sample(source.image) : at::Tensor();
  const at::Tensor noise = DrawNoise();
  latents_ = keeps_nothing_ ? sampler_->InitialLatents(noise) : sampler_->AddNoise(image, noise, 0);
  if (source.masked.mean.defined()) {
    surroundings_ = at::cat({source.mask, sample(source.masked)}, 3);
  } else if (source.mask.defined()) {
    DrawNoise();
    mask_ = source.mask;
    original_ = image;
    first_noise_ = noise;
  }
}

bool DiffusionJob::HasPreviewAfter(int completed_steps) const {
  return preview_interval_ > 0 && completed_steps % preview_interval_ == 0 &&
         completed_steps < total_steps();
}

std::optional<Job::Shape> DiffusionJob::ShapeToDecode(int completed_steps) const {
  if (completed_steps == total_steps()) return latent_;
  if (HasPreviewAfter(completed_steps)) return Shape{PreviewExtent(), latent_.channels};
  return std::nullopt;
}

Extent DiffusionJob::PreviewExtent() const {
  constexpr int64_t kLongestSide = 32;
  Extent extent = latent_.extent.AtLevel(2);
  while (std::max(extent.height, extent.width) > kLongestSide) extent = extent.AtLevel(1);
  return extent;
}

at::Tensor DiffusionJob::Input(int step) const {
  const auto [height, width] = ExtentAt(step);
  const at::Tensor input = sampler_->DenoiserInput(latents_, step).view({1, height, width, -1});
  return (surroundings_.defined() ? at::cat({input, surroundings_}, 3) : input).to(denoiser_dtype_);
}

at::Tensor DiffusionJob::Guided(at::TensorList predictions) const {
  at::Tensor prompted = predictions[0].to(at::kFloat);
  if (!guidance_) return prompted;
  at::Tensor guided = at::lerp(predictions[1].to(at::kFloat), prompted, *guidance_);
  if (guidance_rescale_ == 0) return guided;
  // After Lin et al., WACV 2024, section 3.4.
  return at::lerp(guided, guided * (prompted.std() / guided.std()), guidance_rescale_);
}

at::Tensor DiffusionJob::NextLatents(at::TensorList predictions, int step) {
  const bool may_fuse =
      guidance_rescale_ == 0 && kernels::OpsFor(latents_.device()).Uses(kernels::Form::kSampler);
  const std::optional<LinearStep> linear = may_fuse ? sampler_->LinearStepAt(step) : std::nullopt;
  if (!linear) {
    return sampler_->Advance(latents_, Guided(predictions).view_as(latents_), step,
                             [this] { return DrawNoise(); });
  }
  kernels::SamplerOperands operands = {.latents = latents_, .prompted = predictions[0]};
  if (linear->draws_noise) {
    operands.extra = DrawNoise();
  } else if (linear->weights.extra != 0) {
    operands.extra = estimate_;
  }
  if (guidance_) {
    operands.unprompted = predictions[1];
    operands.guidance = *guidance_;
  }
  const kernels::SamplerResult result = kernels::SamplerStep(operands, linear->weights);
  estimate_ = result.estimate;
  return result.latents;
}

std::optional<Piece> DiffusionJob::Advance(at::TensorList predictions, int step) {
  if (HasPreviewAfter(step + 1)) {
    const auto [height, width] = PreviewExtent();
    at::Tensor estimate = sampler_->Estimate(latents_, Guided(predictions).view_as(latents_), step);
    if (mask_.defined()) estimate = at::lerp(original_, estimate, mask_);
    preview_latents_ =
        at::adaptive_avg_pool2d(estimate.slice(0, 0, 1).permute({0, 3, 1, 2}), {height, width})
            .permute({0, 2, 3, 1})
            .contiguous();
  }
  latents_ = NextLatents(predictions, step);
  if (mask_.defined()) {
    const bool is_last = step + 1 == total_steps();
    latents_ = at::lerp(is_last ? original_ : sampler_->AddNoise(original_, first_noise_, step + 1),
                        latents_, mask_);
  }
  return std::nullopt;
}

}  // namespace tessera::tasks
