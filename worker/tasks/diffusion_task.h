#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "worker/models/vae/latent_scale.h"
#include "worker/tasks/diffusion_job.h"
#include "worker/tasks/prompt_cache.h"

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
  ConditioningShapes ShapesOf(const JobSpec& spec, const Job::Phase& phase,
                              int branch) const override;
  nn::Conditioning Condition(const JobSpec& spec, const Job::Phase& phase, int branch,
                             const models::Adapters& adapters) const override;
  absl::StatusOr<v1::TokenCount> CountTokens(const JobSpec& spec) const override;
  std::vector<std::string> Warnings(const JobSpec& spec) const override;
  std::unique_ptr<nn::StepCache> NewStepCache(const JobSpec& spec,
                                              const Job::Phase& phase) const override;

 protected:
  // All but what depends on the samplers, which allow at most `max_steps`.
  static v1::ModelInfo DescribeDiffusion(const models::DiffusionModel& model, int64_t max_steps);
  // The same with the one sampler of flow matching, whose configuration it checks.
  static v1::ModelInfo DescribeFlowMatching(const models::DiffusionModel& model);

  DiffusionTask(const models::DiffusionModel& model, const at::TensorOptions& options, bool starts,
                const TextEncoding& text = {});

  // For NewJob, on every rank. Once it has passed, nothing else here finds fault with the prompts.
  absl::Status CheckPrompts(const JobSpec& spec) const;
  // At the request's size.
  Job::Shape LatentShape(const v1::GenerateRequest& request) const;
  // The one phase of a plain request: the model's denoiser at that size.
  std::vector<DiffusionJob::SamplingPhase> OnePhase(const v1::GenerateRequest& request,
                                                    std::unique_ptr<Sampler> sampler) const;
  const models::Guidance& guidance() const { return guidance_; }
  const NetworkShape& denoiser() const { return denoiser_; }
  const ValueShape& latent() const { return latent_; }
  const at::TensorOptions& options() const { return options_; }
  bool starts() const { return prompt_encoder_ != nullptr; }

 private:
  // What the prompt encoder is given. Nothing for a negative prompt that was left out.
  std::optional<std::string> TextOf(const v1::GenerateRequest& request, int branch) const;
  std::vector<std::string> WarningsOf(const JobSpec& spec, int branch) const;

  at::TensorOptions options_;
  std::string backbone_;
  NetworkShape denoiser_;
  models::Guidance guidance_;
  decltype(models::DiffusionModel::conditioning_shapes) shapes_of_;
  bool encodes_webui_;  // Whether the prompt encoder knows chunks, weights and embeddings.
  ValueShape latent_;
  models::LatentScale scale_;
  at::ScalarType decoder_dtype_;
  std::unique_ptr<models::PromptEncoder> prompt_encoder_;
  mutable PromptCache prompts_;
  int64_t text_bytes_ = 0;
};

}  // namespace tessera::tasks
