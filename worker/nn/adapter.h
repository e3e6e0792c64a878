#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "worker/weights/lora_file.h"
#include "worker/weights/weights.h"

namespace tessera::nn {

// A second copy of a layer's weight, which holds one adapter at a time.
struct SpareWeight {
  at::Tensor base;
  at::Tensor merged;
  int64_t holder = 0;  // The adapter's id.
};

// What some LoRAs add to the layers of one network: merged into a layer's spare weight, or else as
// a second product of low rank. The weights themselves are never changed, so nothing drifts and
// nothing is undone between requests. Use it from one thread.
class Adapter {
 public:
  Adapter();

  // Before any call of FactorsOf.
  void Add(const weights::LoraLayers& layers, double scale);

  // Differs between any two adapters of a process, and from 0.
  int64_t id() const { return id_; }

  // For the layer that was read from `sites`, whose `outputs` lie side by side: the part
  // that it holds, on its device. Undefined if the layer is not adapted. They stay where they are
  // for as long as the adapter lives, so a CUDA graph may use them.
  const weights::LoraFactors& FactorsOf(const std::vector<weights::Site>& sites, int64_t outputs,
                                        const at::TensorOptions& options) const;

  // Makes the spare hold this adapter, unless it does. `factors` are its layer's, from FactorsOf.
  void MergeInto(const std::shared_ptr<SpareWeight>& spare,
                 const weights::LoraFactors& factors) const;
  // Does so again for every spare that it has held. A CUDA graph holds no merging, so call this
  // before each step.
  void Reclaim() const;

 private:
  int64_t id_;
  std::multimap<std::string, std::pair<weights::LoraFactors, double>> scaled_;  // By layer.
  mutable std::map<const void*, weights::LoraFactors> placed_;
  mutable std::map<std::shared_ptr<SpareWeight>, const weights::LoraFactors*> spares_;
};

}  // namespace tessera::nn
