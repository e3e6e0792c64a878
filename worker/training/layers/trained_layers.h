#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "worker/nn/layer_factory.h"
#include "worker/training/layers/operations.h"
#include "worker/training/layers/parameter.h"
#include "worker/training/options.h"

namespace tessera::training {

// What follows a layer's name in those of its two factors, as diffusers has them.
inline constexpr const char* kLoraDown = "lora_A.weight";
inline constexpr const char* kLoraUp = "lora_B.weight";

// Makes layers that compute through `operations`, and adds what they learn to `parameters`: their
// weights or, with a LoRA, its factors, whose values it leaves for the optimiser to load.
class TrainedLayerFactory final : public nn::LayerFactory {
 public:
  TrainedLayerFactory(Operations& operations, LoraShape lora, Parameters& parameters)
      : operations_(operations), lora_(lora), parameters_(parameters) {}

  std::unique_ptr<nn::Linear> MakeFusedLinear(const std::vector<nn::Weights>& sections,
                                              const nn::Linear::Spec& spec) const override;
  std::unique_ptr<nn::Conv> MakeConv(const nn::Weights& weights,
                                     const nn::Conv::Spec& spec) const override;
  std::unique_ptr<nn::GroupNorm> MakeGroupNorm(const nn::Weights& weights,
                                               const nn::GroupNorm::Spec& spec) const override;
  std::unique_ptr<nn::LayerNorm> MakeLayerNorm(const nn::Weights& weights,
                                               const nn::LayerNorm::Spec& spec) const override;
  std::unique_ptr<nn::Attention> MakeAttention(const nn::Attention::Spec& spec) const override;
  at::Tensor MakeTable(const nn::Weights& weights, const std::string& name,
                       at::IntArrayRef shape) const override {
    return Read({weights}, name, shape);
  }

 private:
  using Sections = std::vector<nn::Weights>;

  // Each returns the sections' tensors, one below the other. `shape` is that of one section's.
  at::Tensor Read(const Sections& sections, const std::string& name, at::IntArrayRef shape) const;
  // Undefined if the LoRA leaves the layer alone.
  at::Tensor Factor(const Sections& sections, const std::string& name,
                    std::vector<int64_t> shape) const;

  void Learn(const Sections& sections, const std::string& name, const at::Tensor& value) const;

  Operations& operations_;
  LoraShape lora_;
  Parameters& parameters_;
};

}  // namespace tessera::training
