#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "worker/models/diffusion_model.h"
#include "worker/training/options.h"

namespace tessera::training {

// An image and its caption as the denoiser meets them, on the CPU or the device.
struct EncodedExample {
  at::Tensor mean, deviation;  // Of its latents: [1, height, width, channels], fp32.
  nn::Conditioning text;
};

class ImageExamples {
 public:
  virtual ~ImageExamples() = default;

  // The number of each example's bucket.
  virtual const std::vector<int>& buckets() const = 0;
  // Differs for other examples.
  virtual uint64_t digest() const = 0;
  // Without its caption, it has what guidance takes for no negative prompt.
  virtual EncodedExample Get(int64_t index, bool has_caption) const = 0;
};

// Reads and checks all of --data, and encodes as much of it as is worth keeping in the host's
// memory. `logs` is whether this rank says what it finds.
std::unique_ptr<ImageExamples> OpenImageExamples(const Options& options,
                                                 const models::DiffusionModel& model,
                                                 const at::TensorOptions& compute, bool logs);

}  // namespace tessera::training
