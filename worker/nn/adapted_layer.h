#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "worker/weights/lora_update.h"
#include "worker/weights/weights.h"

namespace tessera::nn {

// A second copy of a layer's weight, which holds one adapter at a time.
struct SpareWeight {
  at::Tensor base;
  at::Tensor merged;
  int64_t holder = 0;  // The adapter's id.
};

// A linear layer or a convolution, as LoRAs see it. Its address tells it from others.
struct AdaptableLayer {
  std::vector<weights::Site> sites;  // Where its sections, which lie side by side, were read from.
  int64_t outputs = 0;               // Of them all.
  at::TensorOptions options;
  std::shared_ptr<SpareWeight> spare;  // May be null.
};

// What some LoRAs have for the part of a layer that this rank holds, on its device. Its tensors
// stay where they are at any scales, so a CUDA graph may use them.
class AdaptedLayer {
 public:
  AdaptedLayer(const AdaptableLayer& layer,
               std::span<const std::shared_ptr<const weights::LoraLayers>> loras);

  // Whether none of the LoRAs is for this layer.
  bool empty() const { return terms_.empty(); }

  // Brings its tensors, and the spare weight, to these scales of the LoRAs, unless they are at
  // those of the adapter with this id.
  void Claim(int64_t adapter_id, std::span<const double> scales);

  // All the LoRAs as one pair of factors, or null if some are not of low rank.
  const weights::LoraFactors* low_rank() const {
    return low_rank_.up.defined() ? &low_rank_ : nullptr;
  }
  // A new tensor: the layer's weight with the LoRAs merged in.
  at::Tensor Merged(const at::Tensor& weight) const;

 private:
  // One LoRA in one section.
  struct Term {
    size_t lora = 0;
    int64_t section = 0;
    weights::LoraUpdate update;  // In a low-rank layer it has given up its first factor.
    weights::LoraUpdate::Coefficients coefficients;  // In any other.
  };

  void JoinFactors(const at::TensorOptions& options);
  void Rescale(std::span<const double> scales);
  void Merge(const at::Tensor& weight, const at::Tensor& merged) const;

  int64_t sections_;
  int64_t section_outputs_;
  std::shared_ptr<SpareWeight> spare_;
  std::vector<Term> terms_;  // By section, and then in the request's order.
  weights::LoraFactors low_rank_;
  int64_t holder_ = 0;  // The id of the adapter whose scales it has.
};

}  // namespace tessera::nn
