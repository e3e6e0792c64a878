#include "worker/nn/adapted_layer.h"

#include <algorithm>
#include <utility>

namespace tessera::nn {

AdaptedLayer::AdaptedLayer(const AdaptableLayer& layer,
                           std::span<const std::shared_ptr<const weights::LoraLayers>> loras)
    : sections_(std::ssize(layer.sites)),
      section_outputs_(layer.outputs / sections_),
      spare_(layer.spare) {
  for (int64_t section = 0; section < sections_; ++section) {
    const weights::Site& site = layer.sites[section];
    for (size_t lora = 0; lora < loras.size(); ++lora) {
      if (const auto found = loras[lora]->find(site.layer); found != loras[lora]->end())
        terms_.push_back({lora, section, found->second.Part(site.selection)});
    }
  }
  if (empty()) return;
  if (std::ranges::all_of(terms_, &weights::LoraUpdate::is_low_rank, &Term::update)) {
    JoinFactors(layer.options);
  } else {
    for (Term& term : terms_) term.update = term.update.To(layer.options);
  }
}

// The ranks of all LoRAs and sections lie end to end, and each feeds only its own section.
void AdaptedLayer::JoinFactors(const at::TensorOptions& options) {
  std::vector<at::Tensor> downs;
  downs.reserve(terms_.size());
  for (Term& term : terms_) {
    auto& [down, up] = term.update.factors;
    downs.push_back(std::exchange(down, {}).to(options));
    up = up.to(options.device());  // In its own type, so that it is rounded once, when scaled.
  }
  low_rank_.down = at::cat(downs);
  low_rank_.up = at::zeros({sections_ * section_outputs_, low_rank_.down.size(0)}, options);
}

void AdaptedLayer::Claim(int64_t adapter_id, std::span<const double> scales) {
  if (empty()) return;
  if (holder_ != adapter_id) Rescale(scales);
  holder_ = adapter_id;
  if (!spare_ || spare_->holder == adapter_id) return;
  Merge(spare_->base, spare_->merged);
  spare_->holder = adapter_id;
}

void AdaptedLayer::Rescale(std::span<const double> scales) {
  int64_t first_rank = 0;
  for (auto& [lora, section, update, coefficients] : terms_) {
    if (low_rank() != nullptr) {
      const at::Tensor& up = update.factors.up;
      low_rank_.up.narrow(0, section * section_outputs_, section_outputs_)
          .narrow(1, first_rank, up.size(1))
          .copy_(up.to(at::kFloat) * (scales[lora] * update.gain));
      first_rank += up.size(1);
    } else if (!coefficients.add.defined()) {
      coefficients = update.At(scales[lora]);
    } else {
      const auto [keep, add] = update.At(scales[lora]);
      if (keep.defined()) coefficients.keep.copy_(keep);
      coefficients.add.copy_(add);
    }
  }
}

at::Tensor AdaptedLayer::Merged(const at::Tensor& weight) const {
  at::Tensor merged = at::empty_like(
      weight, weight.dim() == 4 ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous);
  Merge(weight, merged);
  return merged;
}

void AdaptedLayer::Merge(const at::Tensor& weight, const at::Tensor& merged) const {
  if (low_rank() != nullptr) {
    // A filter's taps are in the order of its memory.
    const auto matrix = [](const at::Tensor& any) {
      return (any.dim() == 4 ? any.permute({0, 2, 3, 1}) : any).flatten(1);
    };
    at::Tensor out = matrix(merged);
    at::addmm_out(out, matrix(weight), low_rank_.up, matrix(low_rank_.down));
    return;
  }
  auto term = terms_.begin();
  for (int64_t section = 0; section < sections_; ++section) {
    at::Tensor out = merged.narrow(0, section * section_outputs_, section_outputs_);
    at::Tensor so_far = weight.narrow(0, section * section_outputs_, section_outputs_);
    for (; term != terms_.end() && term->section == section; ++term) {
      const auto& [keep, add] = term->coefficients;
      if (keep.defined()) so_far = at::mul_out(out, so_far, keep);
      so_far = at::addcmul_out(out, so_far, term->update.Product(), add);
    }
    if (!so_far.is_same(out)) out.copy_(so_far);
  }
}

}  // namespace tessera::nn
