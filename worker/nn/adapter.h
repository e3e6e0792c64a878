#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "worker/nn/adapted_layer.h"
#include "worker/weights/lora_file.h"

namespace tessera::nn {

// What some LoRAs, at some scales, add to the layers of one network. The weights themselves are
// never changed, so nothing drifts and nothing is undone between requests.
//
// The adapters of the same LoRAs at different scales are a set. They take turns in the same tensors
// on the device, and so in the same CUDA graphs, and each lives as long as any of them is held. Use
// a set from one thread.
class Adapter {
 public:
  using Loras = std::vector<std::shared_ptr<const weights::LoraLayers>>;

  // The first of a new set, with a scale for each LoRA. Nothing goes to the device before it is
  // used.
  static std::shared_ptr<Adapter> Create(Loras loras, const std::vector<double>& scales);
  Adapter(const Adapter&) = delete;

  // The one of its set that has these.
  std::shared_ptr<Adapter> WithScales(const std::vector<double>& scales) const;

  // Differs between any two adapters of a process, and from 0.
  int64_t id() const { return id_; }
  // Likewise, between any two sets.
  int64_t set_id() const;

  // At this adapter's scales, and merged into the layer's spare weight if it has one, until another
  // adapter is used. Null if the layer is not adapted.
  const AdaptedLayer* For(const AdaptableLayer& layer) const;
  // Does that again for every layer that its set has met. A CUDA graph holds neither the scaling
  // nor that merging, so call this before each step.
  void Reclaim() const;
  // The one of its set that was reclaimed last, and that the set's graphs therefore compute.
  const Adapter& Reclaimed() const;

 private:
  struct Set;

  Adapter(Set& set, std::vector<double> scales);

  Set& set_;
  std::vector<double> scales_;
  int64_t id_;
};

}  // namespace tessera::nn
