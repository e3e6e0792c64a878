#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "worker/models/diffusion_model.h"
#include "worker/models/vae/latent_scale.h"
#include "worker/nn/tiled_network.h"
#include "worker/tasks/diffusion_job.h"

namespace tessera::tasks {

// Turns a request's images into what the denoiser and its control networks start from.
class ImageInputs {
 public:
  ImageInputs(const models::DiffusionModel& model, const at::TensorOptions& options);

  // Uploads are pixels, as in a JobSpec. See PlanTiles for `tile_values`.
  DiffusionJob::Source SourceOf(const v1::GenerateRequest& request, int64_t tile_values) const;
  // The most likely latents of each reference image.
  std::vector<at::Tensor> ReferencesOf(const JobSpec& spec, int64_t tile_values) const;
  // [1, height, width, channels] at the extent of the latents of `size`, in the denoiser's dtype.
  at::Tensor HintOf(const v1::Control& control, Extent uploaded, Extent size,
                    int64_t tile_values) const;

  int64_t weight_bytes() const { return weight_bytes_; }

 private:
  // [1, height, width, channels], fp32, from 0 to 1.
  at::Tensor Upload(const std::string& bytes, Extent size) const;
  DiffusionJob::Encoded Encode(const at::Tensor& image, int64_t tile_values) const;

  at::TensorOptions options_;
  at::ScalarType encoder_dtype_;
  models::LatentScale scale_;
  int latent_level_;
  bool only_inpaints_;
  std::optional<nn::TiledNetwork> encoder_;
  std::map<std::string, nn::TiledNetwork> hint_embedders_;
  int64_t weight_bytes_ = 0;
};

}  // namespace tessera::tasks
