#include "worker/nn/adapter.h"

#include <atomic>
#include <map>
#include <utility>

namespace tessera::nn {
namespace {

int64_t NewAdapterId() {
  static std::atomic<int64_t> made = 0;
  return ++made;
}

}  // namespace

struct Adapter::Set : std::enable_shared_from_this<Set> {
  std::shared_ptr<Adapter> At(const std::vector<double>& scales) {
    TORCH_CHECK(scales.size() == loras.size(), loras.size(), " LoRAs have ", scales.size(),
                " scales");
    std::unique_ptr<Adapter>& adapter = adapters[scales];
    if (!adapter) adapter = std::unique_ptr<Adapter>(new Adapter(*this, scales));
    if (reclaimed == nullptr) reclaimed = adapter.get();
    return {shared_from_this(), adapter.get()};
  }

  int64_t id = NewAdapterId();
  Loras loras;
  std::map<std::vector<double>, std::unique_ptr<Adapter>> adapters;
  std::map<const AdaptableLayer*, AdaptedLayer> layers;
  const Adapter* reclaimed = nullptr;
};

std::shared_ptr<Adapter> Adapter::Create(Loras loras, const std::vector<double>& scales) {
  const auto set = std::make_shared<Set>();
  set->loras = std::move(loras);
  return set->At(scales);
}

Adapter::Adapter(Set& set, std::vector<double> scales)
    : set_(set), scales_(std::move(scales)), id_(NewAdapterId()) {}

std::shared_ptr<Adapter> Adapter::WithScales(const std::vector<double>& scales) const {
  return set_.At(scales);
}

int64_t Adapter::set_id() const { return set_.id; }

const AdaptedLayer* Adapter::For(const AdaptableLayer& layer) const {
  AdaptedLayer& adapted = set_.layers.try_emplace(&layer, layer, set_.loras).first->second;
  adapted.Claim(id_, scales_);
  return adapted.empty() ? nullptr : &adapted;
}

void Adapter::Reclaim() const {
  set_.reclaimed = this;
  for (auto& [layer, adapted] : set_.layers) adapted.Claim(id_, scales_);
}

const Adapter& Adapter::Reclaimed() const { return *set_.reclaimed; }

}  // namespace tessera::nn
