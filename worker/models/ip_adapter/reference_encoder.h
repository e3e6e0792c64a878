#pragma once

#include <list>
#include <memory>
#include <string>

#include "worker/models/ip_adapter/clip_vision.h"
#include "worker/models/ip_adapter/image_projection.h"
#include "worker/nn/host_copy.h"

namespace tessera::models {

// From a reference image to the tokens that the UNet attends to, each [1, tokens, channels]. It
// keeps the latest results in host memory, since every image and pass of a request asks again. Use
// it from one thread.
class ReferenceEncoder {
 public:
  ReferenceEncoder(ClipVisionEncoder clip, std::unique_ptr<ImageProjection> projection,
                   const at::TensorOptions& options);

  // `pixels` are as for ClipVisionEncoder::Normalise.
  at::Tensor Encode(const std::string& pixels);
  // What the negative prompt has in place of each reference.
  at::Tensor EncodeNothing() { return Encode(""); }

 private:
  struct Result {
    std::string pixels;
    nn::HostCopy tokens;
  };

  at::Tensor Features(const std::string& pixels) const;

  ClipVisionEncoder clip_;
  std::unique_ptr<ImageProjection> projection_;
  at::TensorOptions options_;
  std::list<Result> results_;  // The latest to be used is the first.
};

}  // namespace tessera::models
