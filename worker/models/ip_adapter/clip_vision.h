#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "worker/models/layers/clip_layer.h"

namespace tessera::models {

// CLIP's vision transformer: transformers' CLIPVisionModelWithProjection.
class ClipVisionEncoder {
 public:
  struct Spec {
    ClipLayer::Spec layer;
    int64_t layers = 0;
    int64_t image_side = 0;
    int64_t patch_side = 0;
    // Of the image's embedding. 0 to give every token's state at the penultimate layer instead.
    int64_t pooled_channels = 0;

    static Spec Read(const Config& config, bool is_pooled);
    int64_t grid_side() const { return image_side / patch_side; }
    int64_t tokens() const { return grid_side() * grid_side() + 1; }
    int64_t out_channels() const { return pooled_channels > 0 ? pooled_channels : layer.channels; }
  };

  ClipVisionEncoder(const LayerFactory& factory, const Weights& weights, const Spec& spec);

  // From the RGB bytes of a square of image_side to Forward's input, as CLIPImageProcessor does.
  at::Tensor Normalise(const std::string& pixels) const;
  // image: [side, side, 3], on the host. Returns [1, tokens, channels]; one token if it is pooled.
  at::Tensor Forward(const at::Tensor& image) const;

  const Spec& spec() const { return spec_; }

 private:
  Spec spec_;
  at::Tensor patch_embedding_;
  at::Tensor class_embedding_;
  at::Tensor position_embedding_;
  std::unique_ptr<nn::LayerNorm> first_norm_;
  std::vector<ClipLayer> layers_;
  std::unique_ptr<nn::LayerNorm> final_norm_;  // Null unless it is pooled, as is the next.
  std::unique_ptr<nn::Linear> projection_;
};

}  // namespace tessera::models
