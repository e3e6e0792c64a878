#pragma once

#include <cstdint>
#include <memory>

#include "worker/models/layers/blocks.h"
#include "worker/weights/weight_files.h"

namespace tessera::models {

// Where an IP-Adapter's file has it.
inline constexpr char kImageProjectionScope[] = "image_proj";

// An IP-Adapter's way from the image encoder's output to the tokens that the UNet attends to.
class ImageProjection {
 public:
  enum class Kind : uint8_t {
    kLinear,     // Of the image's embedding.
    kResampler,  // The "plus" ones: learned queries attend to the encoder's tokens.
    kPerToken,   // The "full" ones: a feed-forward layer on each of the encoder's tokens.
  };
  struct Spec {
    Kind kind = Kind::kLinear;
    int64_t in = 0;
    int64_t out = 0;
    int64_t tokens = 0;           // For each image. 0 for as many as the encoder gives.
    int64_t hidden_channels = 0;  // Of any feed-forward layers.
    // Of a resampler.
    int64_t channels = 0;
    int64_t heads = 0;
    int64_t layers = 0;

    // From the shapes of the tensors, since the file has no configuration. Throws ModelError.
    static Spec Read(const weights::WeightFiles& file);
  };

  // `weights` are the whole file's.
  static std::unique_ptr<ImageProjection> Make(const LayerFactory& factory, const Weights& weights,
                                               const Spec& spec);
  virtual ~ImageProjection() = default;

  // [1, the encoder's tokens, in] to [1, tokens, out].
  virtual at::Tensor Forward(const at::Tensor& x, Step& step) const = 0;
};

}  // namespace tessera::models
