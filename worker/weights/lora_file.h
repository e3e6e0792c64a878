#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <ATen/ATen.h>

#include "worker/weights/checkpoint.h"
#include "worker/weights/lora_update.h"
#include "worker/weights/naming.h"

namespace tessera::weights {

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

  // A DoRA's norms are those of the component's weights, whose files therefore stay open.
  void SetWeights(const std::string& component, std::shared_ptr<const Checkpoint> weights);

  // Reads a LoRA, LoCon, LoHa, LoKr or DoRA into memory, in PEFT's, diffusers', kohya's, LyCORIS's
  // or ai-toolkit's naming. Throws ModelError for a key that matches nothing, and for factors that
  // do not fit. Thread-safe.
  Lora Read(const std::filesystem::path& file) const;

 private:
  struct Target {
    std::string component;
    std::string layer;
    std::vector<int64_t> shape;
    Packing packing;           // Of the layer that has this name.
    bool is_original = false;  // Whether the name is none of diffusers'.
  };
  using Targets = std::multimap<std::string, Target>;  // By flat name. A fused layer has several.

  // Gives a DoRA its sums. `update` is of all the layers that have this name.
  void SumForDora(const std::filesystem::path& file, const std::string& name,
                  LoraUpdate& update) const;

  std::string backbone_;
  Targets by_flat_name_;
  std::map<std::string, std::shared_ptr<const Checkpoint>> weights_;  // By component.
};

}  // namespace tessera::weights
