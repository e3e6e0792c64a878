#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "worker/tasks/image_inputs.h"
#include "worker/tasks/samplers/menu.h"

namespace tessera::tasks {

// Also checks the model's scheduler configuration. Throws ModelError.
ModelDescription Describe(const models::ImageModel& model);

// A decoded picture in CPU memory. It may be read once the device has done the work of ToPixels.
struct Pixels {
  at::Tensor rgb;     // [height, width, 3], bytes.
  at::Tensor finite;  // A bool: false if the model overflowed and `rgb` means nothing.
};

// Everything in making a picture but the networks that ranks share: the denoiser, its control
// networks and the decoder.
class ImageTask {
 public:
  // A rank that `starts` pictures encodes their prompts and pictures, and holds their latents.
  ImageTask(const models::ImageModel& model, const at::TensorOptions& options, bool starts);

  // Every rank refuses the same requests.
  absl::StatusOr<ImageJob> NewJob(const ImageRequest& request) const;

  // On a rank that starts.
  nn::Conditioning Condition(const ImageRequest& request, int branch,
                             const models::Adapters& adapters) const;
  at::Tensor HintOf(const ImageRequest& request, const ControlUse& control) const {
    return inputs_->HintOf(request, control);
  }
  std::vector<std::string> Warnings(const ImageRequest& request) const;

  // Before and after the decoder.
  at::Tensor DecoderInput(const at::Tensor& latents) const;
  static Pixels ToPixels(const at::Tensor& decoder_output);

  int64_t weight_bytes() const { return weight_bytes_; }

 private:
  // As in diffusers, a scale of 1 or less turns guidance off.
  bool IsGuided(const ImageRequest& request) const {
    return reads_text_ && request.settings.guidance > 1;
  }

  at::TensorOptions options_;
  SamplerMenu samplers_;
  bool reads_text_;
  ValueShape latent_;
  double scaling_factor_;
  at::ScalarType decoder_dtype_;
  std::unique_ptr<models::PromptEncoder> prompt_encoder_;
  std::optional<ImageInputs> inputs_;
  int64_t weight_bytes_ = 0;
};

}  // namespace tessera::tasks
