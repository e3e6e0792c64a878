#pragma once

#include <memory>
#include <string>
#include <vector>

#include "worker/models/image_model.h"
#include "worker/tasks/image_job.h"
#include "worker/tasks/image_request.h"
#include "worker/tasks/noise_schedule.h"

namespace tessera::tasks {

// Also checks the model's scheduler configuration. Throws ModelError.
ModelDescription Describe(const models::ImageModel& model);

// A decoded picture in CPU memory. It may be read once the device has done the work of ToPixels.
struct Pixels {
  at::Tensor rgb;     // [height, width, 3], bytes.
  at::Tensor finite;  // A bool: false if the model overflowed and `rgb` means nothing.
};

// The dtype that the model's decoder runs in, given that of its denoiser.
at::ScalarType DecoderDtype(const models::ImageModel& model, const at::TensorOptions& options);

// Everything in text-to-image but its two networks, the denoiser and the decoder.
class ImageTask {
 public:
  // A rank that `starts` pictures encodes their prompts and holds their latents.
  ImageTask(const models::ImageModel& model, const at::TensorOptions& options, bool starts);

  ImageJob NewJob(const ImageRequest& request) const;

  // On a rank that starts.
  nn::Conditioning Condition(const ImageRequest& request, int branch) const;
  std::vector<std::string> Warnings(const ImageRequest& request) const;

  // Before and after the decoder.
  at::Tensor DecoderInput(const at::Tensor& latents) const;
  static Pixels ToPixels(const at::Tensor& decoder_output);

  int64_t weight_bytes() const { return weight_bytes_; }

 private:
  at::TensorOptions options_;
  NoiseSchedule schedule_;
  ValueShape latent_;
  double scaling_factor_;
  at::ScalarType decoder_dtype_;
  std::unique_ptr<models::PromptEncoder> prompt_encoder_;
  int64_t weight_bytes_ = 0;
};

}  // namespace tessera::tasks
