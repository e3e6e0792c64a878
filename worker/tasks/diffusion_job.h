#pragma once

#include <array>
#include <memory>
#include <optional>

#include "worker/tasks/samplers/sampler.h"
#include "worker/tasks/task.h"

namespace tessera::tasks {

// One image on its way from noise to latents. Branch 0 follows the prompt; a guided job also has
// branch 1, which follows the negative prompt. Tensors are [frames, height, width, channels], and
// fp32 unless they say otherwise.
class DiffusionJob : public Job {
 public:
  // An image's latents, as a normal distribution.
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

  // A later phase starts from the one before's latents. If that one came to the end of its sampler,
  // they are scaled to its size and given the noise that its own sampler starts with.
  struct SamplingPhase {
    std::string backbone;
    Extent size;
    Shape latent;
    std::unique_ptr<const Sampler> sampler;
    int steps_left = 0;  // Of the sampler's, for the next phase to take in its place.
    bool is_steered = true;
  };

  // Until Begin or Restore it only follows the timesteps, as later pipeline stages do. The phases
  // of a job with a mask have one size.
  DiffusionJob(const JobStart& start, const models::Guidance& guidance,
               std::vector<SamplingPhase> phases, const at::TensorOptions& denoiser_options);

  void Begin(const Source& source);

  const std::vector<Phase>& phases() const override { return phases_; }
  Extent ExtentAt(int step) const override { return LatentAt(step).extent; }
  at::Tensor Timestep(int step) const override { return timesteps_.narrow(0, step, 1); }
  std::optional<Shape> ShapeToDecode(int completed_steps) const override;

  at::Tensor Input(int step) const override;
  std::optional<Piece> Advance(at::TensorList predictions, int step) override;
  at::Tensor LatentsToDecode(int completed_steps) const override {
    return completed_steps == total_steps() ? latents_ : preview_latents_;
  }
  std::vector<at::Tensor> Save() const override;
  void Restore(const std::vector<at::Tensor>& saved, int completed_steps) override;

 protected:
  const Shape& LatentAt(int step) const { return sampling_[Locate(step).first].latent; }
  // A preview shows the first frame that the step pointed to, shrunk to this. Decoding it costs a
  // sixteenth of the image's or less.
  virtual Extent PreviewExtent(int step) const;
  // The latents as the denoiser reads them, at ExtentAt.
  virtual at::Tensor Arranged(const at::Tensor& latents, int step) const;
  // Unit noise, with any strides.
  virtual at::Tensor DrawOnHost(const Shape& latent, at::Generator& generator) const;

 private:
  bool HasPreviewAfter(int completed_steps) const;
  at::Tensor DrawNoise(const Shape& latent);
  at::Tensor EnterPhase(const SamplingPhase& phase);
  at::Tensor Guided(at::TensorList predictions) const;
  at::Tensor NextLatents(at::TensorList predictions, int step);

  std::vector<SamplingPhase> sampling_;
  std::vector<Phase> phases_;
  std::optional<float> prompt_weight_;  // Only with two branches.
  float guidance_rescale_;
  bool keeps_nothing_ = true;
  int preview_interval_;
  std::string upscaler_;
  at::ScalarType denoiser_dtype_;
  at::Tensor timesteps_;

  // The rest is what Save returns. Tensors are replaced and never written to.
  at::Generator generator_;
  SamplerHistory history_;  // Of the current phase's sampler.
  at::Tensor latents_;
  at::Tensor estimate_;  // Of the latest LinearStep.
  at::Tensor preview_latents_;

  // Inpainting either shows the denoiser the mask and what is around it...
  at::Tensor surroundings_;
  // ...or puts that back after each step, as noisy as the rest.
  at::Tensor mask_, original_, first_noise_;

  static constexpr std::array kSavedTensors = {
      &DiffusionJob::latents_,      &DiffusionJob::estimate_, &DiffusionJob::preview_latents_,
      &DiffusionJob::surroundings_, &DiffusionJob::mask_,     &DiffusionJob::original_,
      &DiffusionJob::first_noise_};
};

}  // namespace tessera::tasks
