#pragma once

#include <vector>

#include "worker/tasks/diffusion_job.h"

namespace tessera::tasks {

// An image for a denoiser that reads it as a column of tokens: see DenoiserExtent. The latents stay
// as the autoencoder has them, so masks and previews are as for any other image.
class TokenJob final : public DiffusionJob {
 public:
  struct Packing {
    models::Sampling sampling;
    int64_t patch_size = 0;
    std::vector<Extent> columns;  // One for each phase.
  };

  TokenJob(const JobStart& start, const models::Guidance& guidance,
           std::vector<SamplingPhase> phases, const at::TensorOptions& denoiser_options,
           const Packing& packing);

  // On a rank that starts. Each is the latents of a reference image.
  void SetReferences(const std::vector<at::Tensor>& references);

  Extent ExtentAt(int step) const override { return packing_.columns[Locate(step).first]; }
  std::optional<Piece> Advance(at::TensorList predictions, int step) override;
  std::vector<at::Tensor> Save() const override;
  void Restore(const std::vector<at::Tensor>& saved, int completed_steps) override;

 private:
  at::Tensor Arranged(const at::Tensor& latents, int step) const override;
  at::Tensor DrawOnHost(const Shape& latent, at::Generator& generator) const override;

  // [1, height, width, channels] to [1, tokens, 1, channels of a patch], and back.
  at::Tensor Packed(const at::Tensor& latents) const;
  at::Tensor Unpacked(const at::Tensor& tokens, const Shape& latent) const;

  Packing packing_;
  at::TensorOptions options_;
  // For each phase, the tokens after the image's, in fp32. Undefined if there are none.
  std::vector<at::Tensor> rests_;
};

}  // namespace tessera::tasks
