#pragma once

#include <map>
#include <optional>
#include <string>

#include "worker/models/diffusion_model.h"
#include "worker/nn/tiled_network.h"
#include "worker/tasks/diffusion_job.h"

namespace tessera::tasks {

// Turns a request's images into what the denoiser and its control networks start from.
class ImageInputs {
 public:
  ImageInputs(const models::DiffusionModel& model, const at::TensorOptions& options);

  DiffusionJob::Source SourceOf(const Request& request) const;
  // [1, height, width, channels] at the latents' extent, in the denoiser's dtype.
  at::Tensor HintOf(const Request& request, const ControlUse& control) const;

  int64_t weight_bytes() const { return weight_bytes_; }

 private:
  // [1, height, width, channels], fp32, from 0 to 1.
  at::Tensor Upload(const Request& request, const std::string& bytes) const;
  DiffusionJob::Encoded Encode(const Request& request, const at::Tensor& image) const;

  at::TensorOptions options_;
  at::ScalarType encoder_dtype_;
  double scaling_factor_;
  int latent_level_;
  bool only_inpaints_;
  std::optional<nn::TiledNetwork> encoder_;
  std::map<std::string, nn::TiledNetwork> hint_embedders_;
  int64_t weight_bytes_ = 0;
};

}  // namespace tessera::tasks
