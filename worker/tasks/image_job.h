#pragma once

#include <memory>
#include <optional>

#include "worker/nn/step.h"
#include "worker/tasks/image_request.h"
#include "worker/tasks/samplers/sampler.h"

namespace tessera::tasks {

// One picture on its way from noise to latents. Branch 0 follows the prompt; a guided job also has
// branch 1, which follows the negative prompt. Tensors are [1, height, width, channels], and fp32
// unless they say otherwise.
class ImageJob {
 public:
  struct Shape {
    Extent extent;
    int64_t channels = 0;
  };

  // A picture's latents, as a normal distribution.
  struct Encoded {
    at::Tensor mean;
    at::Tensor deviation;
  };

  // What a job starts from besides noise. Any of it may be undefined.
  struct Source {
    Encoded image;    // Unless it plays no part.
    at::Tensor mask;  // 1 where to paint anew.
    Encoded masked;   // The image without that, for a denoiser that reads it.
  };

  // Until Begin it only follows the timesteps, as later pipeline stages do, and answers only the
  // functions down to Timestep.
  ImageJob(const ImageRequest& request, bool guided, Shape latent, std::unique_ptr<Sampler> sampler,
           const at::TensorOptions& denoiser_options);
  void Begin(const Source& source);

  int branches() const { return guidance_ ? 2 : 1; }
  int total_steps() const { return static_cast<int>(timesteps_.size(0)); }
  const Shape& latent_shape() const { return latent_; }
  bool HasPreviewAfter(int completed_steps) const;
  Shape preview_shape() const;
  // [1].
  at::Tensor Timestep(int step) const { return timesteps_.narrow(0, step, 1); }

  // For every branch, in the denoiser's dtype.
  at::Tensor DenoiserInput(int step) const;
  // Takes the denoiser's output for each branch.
  void Advance(at::TensorList predictions, int step);
  const at::Tensor& latents() const { return latents_; }
  // The latents that the latest step with a preview pointed to, shrunk so that decoding them costs
  // a sixteenth of the picture's or less.
  const at::Tensor& preview_latents() const { return preview_latents_; }

 private:
  at::Tensor DrawNoise();
  at::Tensor Guided(at::TensorList predictions) const;

  Shape latent_;
  std::unique_ptr<Sampler> sampler_;
  std::optional<float> guidance_;
  float guidance_rescale_;
  bool keeps_nothing_;
  int preview_interval_;
  at::ScalarType denoiser_dtype_;
  at::Generator generator_;
  at::Tensor timesteps_;
  at::Tensor latents_;
  at::Tensor preview_latents_;

  // Inpainting either shows the denoiser the mask and what is around it...
  at::Tensor surroundings_;
  // ...or puts that back after each step, as noisy as the rest.
  at::Tensor mask_, original_, first_noise_;
};

}  // namespace tessera::tasks
