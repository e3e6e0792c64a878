#include "worker/models/ip_adapter/reference_encoder.h"

#include <algorithm>
#include <utility>

namespace tessera::models {

ReferenceEncoder::ReferenceEncoder(ClipVisionEncoder clip,
                                   std::unique_ptr<ImageProjection> projection,
                                   const at::TensorOptions& options)
    : clip_(std::move(clip)), projection_(std::move(projection)), options_(options) {}

at::Tensor ReferenceEncoder::Encode(const std::string& pixels) {
  constexpr size_t kMostResults = 32;
  if (const auto kept = std::ranges::find(results_, pixels, &Result::pixels);
      kept != results_.end()) {
    results_.splice(results_.begin(), results_, kept);
    return kept->tokens.Restore();
  }
  Step step;
  at::Tensor tokens = projection_->Forward(Features(pixels), step).contiguous();
  results_.push_front({pixels, nn::HostCopy(tokens)});
  if (results_.size() > kMostResults) results_.pop_back();
  return tokens;
}

// As the adapters were trained, no image is an embedding of zeros, or else an input of zeros.
at::Tensor ReferenceEncoder::Features(const std::string& pixels) const {
  if (!pixels.empty()) return clip_.Forward(clip_.Normalise(pixels));
  const ClipVisionEncoder::Spec& spec = clip_.spec();
  if (spec.pooled_channels > 0) return at::zeros({1, 1, spec.pooled_channels}, options_);
  return clip_.Forward(at::zeros({spec.image_side, spec.image_side, kRgbChannels}));
}

}  // namespace tessera::models
