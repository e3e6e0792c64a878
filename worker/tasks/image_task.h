#pragma once

#include <memory>
#include <string>
#include <vector>

#include "worker/models/image_model.h"
#include "worker/nn/stage.h"
#include "worker/tasks/image_job.h"
#include "worker/tasks/image_request.h"
#include "worker/tasks/noise_schedule.h"

namespace tessera::tasks {

// Also checks the model's scheduler configuration. Throws ModelError.
ModelDescription Describe(const models::ImageModel& model);

// A decoded picture in CPU memory. It may be read once the device has reached the end of Decode.
struct Pixels {
  at::Tensor rgb;     // [height, width, 3], bytes.
  at::Tensor finite;  // A bool: false if the model overflowed and `rgb` means nothing.
};

// Everything in text-to-image but the denoiser: what comes before it, around it and after it.
class ImageTask {
 public:
  // The parts that this rank loads.
  struct Duties {
    bool starts = true;    // Encodes prompts and holds the latents.
    bool finishes = true;  // Decodes.
  };

  ImageTask(const models::ImageModel& model, const at::TensorOptions& options, Duties duties);

  ImageJob NewJob(const ImageRequest& request) const;

  // On a rank that starts.
  nn::Conditioning Condition(const ImageRequest& request, int branch) const;
  std::vector<std::string> Warnings(const ImageRequest& request) const;

  // On a rank that finishes.
  Pixels Decode(const at::Tensor& latents) const;

  int64_t weight_bytes() const { return weight_bytes_; }

 private:
  at::TensorOptions options_;
  NoiseSchedule schedule_;
  nn::ValueSpec latent_;
  double scaling_factor_;
  at::ScalarType decoder_dtype_;
  std::unique_ptr<models::PromptEncoder> prompt_encoder_;
  std::unique_ptr<nn::Stage> decoder_;
  int64_t weight_bytes_ = 0;
};

}  // namespace tessera::tasks
