#include "worker/tasks/image_job.h"

#include <algorithm>
#include <utility>

#include <ATen/CPUGeneratorImpl.h>

#include "worker/kernels/ops.h"

namespace tessera::tasks {

ImageJob::ImageJob(const ImageRequest& request, Shape latent, std::unique_ptr<Sampler> sampler,
                   const at::TensorOptions& denoiser_options, bool holds_latents)
    : latent_(latent),
      sampler_(std::move(sampler)),
      settings_(request.settings),
      preview_interval_(request.preview_interval),
      denoiser_dtype_(denoiser_options.dtype().toScalarType()),
      timesteps_(kernels::Upload(at::tensor(sampler_->timesteps()), denoiser_options.device())) {
  if (!holds_latents) return;
  // Drawn on the CPU and channels first, as diffusers draws it: the seed names the picture.
  const at::Tensor noise =
      at::randn({1, latent.channels, latent.extent.height, latent.extent.width},
                at::detail::createCPUGenerator(request.seed), at::kFloat);
  latents_ = sampler_->InitialLatents(
      kernels::Upload(noise.permute({0, 2, 3, 1}).contiguous(), denoiser_options.device()));
}

bool ImageJob::HasPreviewAfter(int completed_steps) const {
  return preview_interval_ > 0 && completed_steps % preview_interval_ == 0 &&
         completed_steps < total_steps();
}

ImageJob::Shape ImageJob::preview_shape() const {
  constexpr int64_t kLongestSide = 32;
  Extent extent = latent_.extent.AtLevel(2);
  while (std::max(extent.height, extent.width) > kLongestSide) extent = extent.AtLevel(1);
  return {extent, latent_.channels};
}

at::Tensor ImageJob::DenoiserInput(int step) const {
  return sampler_->DenoiserInput(latents_, step).to(denoiser_dtype_);
}

void ImageJob::Advance(at::TensorList predictions, int step) {
  at::Tensor prediction = predictions[0].to(at::kFloat);
  if (branches() == 2) {
    prediction = at::lerp(predictions[1].to(at::kFloat), prediction, settings_.guidance);
  }
  if (HasPreviewAfter(step + 1)) {
    const auto [height, width] = preview_shape().extent;
    const at::Tensor estimate =
        sampler_->Estimate(latents_, prediction, step).permute({0, 3, 1, 2});
    preview_latents_ =
        at::adaptive_avg_pool2d(estimate, {height, width}).permute({0, 2, 3, 1}).contiguous();
  }
  latents_ = sampler_->Advance(latents_, prediction, step);
}

}  // namespace tessera::tasks
