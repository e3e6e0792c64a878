#pragma once

#include <memory>

#include "worker/nn/step.h"
#include "worker/tasks/image_request.h"
#include "worker/tasks/sampler.h"

namespace tessera::tasks {

// One picture on its way from noise to latents. Branch 0 follows the prompt; a guided job also has
// branch 1, which follows the negative prompt.
class ImageJob {
 public:
  struct Shape {
    Extent extent;
    int64_t channels = 0;
  };

  // A job that only follows the timesteps, as later pipeline stages do, has `holds_latents` false
  // and answers only the functions down to Timestep.
  ImageJob(const ImageRequest& request, Shape latent, std::unique_ptr<Sampler> sampler,
           const at::TensorOptions& denoiser_options, bool holds_latents);

  int branches() const { return IsGuided(settings_) ? 2 : 1; }
  int total_steps() const { return static_cast<int>(timesteps_.size(0)); }
  const Shape& latent_shape() const { return latent_; }
  bool HasPreviewAfter(int completed_steps) const;
  Shape preview_shape() const;
  // [1], fp32.
  at::Tensor Timestep(int step) const { return timesteps_.narrow(0, step, 1); }

  // For every branch: [1, height, width, channels], in the denoiser's dtype.
  at::Tensor DenoiserInput(int step) const;
  // Takes the denoiser's output for each branch.
  void Advance(at::TensorList predictions, int step);
  // fp32.
  const at::Tensor& latents() const { return latents_; }
  // The latents that the latest step with a preview pointed to, shrunk so that decoding them costs
  // a sixteenth of the picture's or less.
  const at::Tensor& preview_latents() const { return preview_latents_; }

 private:
  Shape latent_;
  std::unique_ptr<Sampler> sampler_;
  ImageSettings settings_;
  int preview_interval_;
  at::ScalarType denoiser_dtype_;
  at::Tensor timesteps_;
  at::Tensor latents_;
  at::Tensor preview_latents_;
};

}  // namespace tessera::tasks
