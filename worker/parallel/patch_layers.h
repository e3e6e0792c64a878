#pragma once

#include <memory>

#include "worker/nn/layer_factory.h"
#include "worker/parallel/band_exchange.h"

namespace tessera::parallel {

// Makes the layers that look beyond their own pixel work on one band of an image. They need a
// BandExchange or an nn::Tile as Step::mode.
class PatchLayerFactory : public nn::WrappingLayerFactory {
 public:
  using WrappingLayerFactory::WrappingLayerFactory;

  std::unique_ptr<nn::Conv> MakeConv(const nn::Weights& weights,
                                     const nn::Conv::Spec& spec) const override;
  std::unique_ptr<nn::GroupNorm> MakeGroupNorm(const nn::Weights& weights,
                                               const nn::GroupNorm::Spec& spec) const override;
  std::unique_ptr<nn::Attention> MakeAttention(const nn::Attention::Spec& spec) const override;

 protected:
  // Whether its keys are those of all the bands.
  static bool SpansBands(const nn::Attention::Spec& spec) {
    return spec.keys == nn::Attention::Keys::kOwnPixels ||
           spec.keys == nn::Attention::Keys::kTextAndImage;
  }
};

}  // namespace tessera::parallel
