#pragma once

#include <memory>
#include <string>
#include <vector>

#include "worker/tasks/task.h"

namespace tessera::tasks {

// The dtype that an autoencoder runs in: its denoiser's, unless that is fp16 and it needs more
// range. bf16 has the range of fp32, which stands in for it on a device without bf16 units.
at::ScalarType AutoencoderDtype(bool overflows_fp16, at::ScalarType denoiser, bool has_bf16_units);
// The same, given the options of the denoiser.
at::ScalarType AutoencoderDtype(bool overflows_fp16, const at::TensorOptions& options);

// What the making of images and of videos share: prompts, guidance and the latents' scale.
class DiffusionTask : public Task {
 public:
  at::Tensor DecoderInput(const at::Tensor& latents) const override;
  int64_t weight_bytes() const override { return text_bytes_; }
  nn::Conditioning Condition(const Request& request, int branch,
                             const models::Adapters& adapters) const override;
  std::vector<std::string> Warnings(const Request& request) const override;

 protected:
  // All but what depends on the samplers, which allow at most `max_steps`.
  static ModelDescription DescribeDiffusion(const models::DiffusionModel& model, int64_t max_steps);

  DiffusionTask(const models::DiffusionModel& model, const at::TensorOptions& options, bool starts);

  // As in diffusers, a scale of 1 or less turns guidance off.
  bool IsGuided(const Request& request) const {
    return reads_text_ && request.settings.guidance > 1;
  }
  Job::Shape LatentShape(const ImageSettings& settings) const;
  const at::TensorOptions& options() const { return options_; }
  bool starts() const { return prompt_encoder_ != nullptr; }

 private:
  at::TensorOptions options_;
  bool reads_text_;
  ValueShape latent_;
  double scaling_factor_;
  at::ScalarType decoder_dtype_;
  std::unique_ptr<models::PromptEncoder> prompt_encoder_;
  int64_t text_bytes_ = 0;
};

}  // namespace tessera::tasks
