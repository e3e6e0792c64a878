#include "worker/nn/adapter.h"

#include <atomic>

namespace tessera::nn {

Adapter::Adapter() {
  static std::atomic<int64_t> made = 0;
  id_ = ++made;
}

void Adapter::Add(const weights::LoraLayers& layers, double scale) {
  for (const auto& [layer, factors] : layers) scaled_.insert({layer, {factors, scale}});
}

const weights::LoraFactors& Adapter::FactorsOf(const std::vector<weights::Site>& sites,
                                               int64_t outputs,
                                               const at::TensorOptions& options) const {
  const auto [entry, is_new] = placed_.try_emplace(&sites);
  if (!is_new) return entry->second;

  // The ranks of all LoRAs and sections lie end to end, and each feeds only its own section.
  const int64_t each = outputs / std::ssize(sites);
  std::vector<at::Tensor> downs;
  std::vector<at::Tensor> ups;
  for (int64_t section = 0; section < std::ssize(sites); ++section) {
    const auto& [layer, selection] = sites[section];
    const auto [first, last] = scaled_.equal_range(layer);
    for (auto match = first; match != last; ++match) {
      const auto& [factors, scale] = match->second;
      const at::Tensor down = factors.down.to(options.device());
      at::Tensor up = factors.up.to(options.dtype(at::kFloat)) * (scale * factors.gain);
      if (selection.dim == 0) up = weights::Select(up, selection);
      downs.push_back((selection.dim == 1 ? weights::Select(down, selection) : down).to(options));
      ups.push_back(at::constant_pad_nd(up.to(options),
                                        {0, 0, section * each, outputs - (section + 1) * each}));
    }
  }
  if (!downs.empty()) entry->second = {at::cat(downs), at::cat(ups, 1)};
  return entry->second;
}

void Adapter::MergeInto(const std::shared_ptr<SpareWeight>& spare,
                        const weights::LoraFactors& factors) const {
  if (spare->holder == id_) return;
  // A filter's taps are in the order of its memory.
  const auto matrix = [](const at::Tensor& weight) {
    return (weight.dim() == 4 ? weight.permute({0, 2, 3, 1}) : weight).flatten(1);
  };
  at::Tensor merged = matrix(spare->merged);
  at::addmm_out(merged, matrix(spare->base), factors.up, matrix(factors.down));
  spare->holder = id_;
  spares_.emplace(spare, &factors);
}

void Adapter::Reclaim() const {
  for (const auto& [spare, factors] : spares_) MergeInto(spare, *factors);
}

}  // namespace tessera::nn
