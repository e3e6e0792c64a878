// `sequence=N`, after DeepSpeed-Ulysses (Jacobs et al., 2023): each rank has a band of the tokens,
// but within self-attention it has all the tokens of some of the heads.
#pragma once

#include <memory>

#include "worker/parallel/patch_layers.h"

namespace tessera::parallel {

// Any convolutions and group norms are those of exact patches.
class SequenceLayerFactory final : public PatchLayerFactory {
 public:
  using PatchLayerFactory::PatchLayerFactory;

  std::unique_ptr<nn::Attention> MakeAttention(const nn::Attention::Spec& spec) const override;
};

}  // namespace tessera::parallel
