#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include <ATen/ATen.h>

#include "worker/weights/naming.h"

namespace tessera::weights {

inline constexpr const char* kPeftFile = "adapter_model.safetensors";

// A layer's weight grows by gain * up * down.
struct LoraFactors {
  at::Tensor down;  // [rank, in], or [rank, in, rows, columns] for a convolution.
  at::Tensor up;    // [out, rank].
  double gain = 1;
};
using LoraLayers =
    std::map<std::string, LoraFactors>;  // By layer, as in "mid_block.resnets.0.conv1".

struct Lora {
  std::map<std::string, LoraLayers> components;  // By name, such as "unet".
  uint64_t digest = 0;                           // Of the file, and PEFT's configuration.
};

// The layers of a model that a LoRA may adapt, by every name that trainers give them.
class LoraTargets {
 public:
  LoraTargets() = default;
  // `backbone` is the component that a key is for if it names none, such as "unet".
  explicit LoraTargets(std::string backbone) : backbone_(std::move(backbone)) {}

  // `shape` is the weight's. `originals` say where single files have the layer, perhaps as rows of
  // a fused one.
  void Add(const std::string& component, const std::string& layer,
           const std::vector<int64_t>& shape, const std::vector<StoredName>& originals = {});

  // Reads PEFT's, diffusers', kohya's and ai-toolkit's namings into memory. Throws ModelError for a
  // key that matches nothing, and for factors that do not fit.
  Lora Read(const std::filesystem::path& file) const;

 private:
  struct Target {
    std::string component;
    std::string layer;
    std::vector<int64_t> shape;
    Packing packing;           // Of the layer that has this name.
    bool is_original = false;  // Whether the name is none of diffusers'.
  };

  std::string backbone_;
  // A fused layer's name has several.
  std::multimap<std::string, Target> by_flat_name_;
};

}  // namespace tessera::weights
