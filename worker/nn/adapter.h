#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "worker/weights/lora_file.h"
#include "worker/weights/weights.h"

namespace tessera::nn {

// What some LoRAs add to the layers of one network: beside each layer's product, a second one of
// low rank. The weights are never changed, so nothing drifts and nothing is undone between
// requests. Use it from one thread.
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

 private:
  int64_t id_;
  std::multimap<std::string, std::pair<weights::LoraFactors, double>> scaled_;  // By layer.
  mutable std::map<const void*, weights::LoraFactors> placed_;
};

}  // namespace tessera::nn
