#include "worker/weights/lora_update.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace tessera::weights {
namespace {

at::Tensor Multiplied(const LoraFactors& factors) {
  const auto& [down, up] = factors;
  return up.defined() ? up.mm(down.flatten(1)).unflatten(1, down.sizes().slice(1)) : down;
}

// Of a Kronecker product, only the blocks that a first run touches need be made.
void CropKronecker(LoraUpdate& update, Selection selection) {
  const bool is_first_of_dim =
      std::ranges::count(update.crops, selection.dim, &Selection::dim) == 0;
  if (is_first_of_dim && selection.runs.size() == 1) {
    const auto& [down, up] = update.factors;
    const int64_t block = (selection.dim == 0 && up.defined() ? up : down).size(selection.dim);
    Selection::Run& run = selection.runs[0];
    update.kronecker = update.kronecker.slice(selection.dim, run.first / block,
                                              (run.first + run.count + block - 1) / block);
    run.first %= block;
  }
  update.crops.push_back(std::move(selection));
}

}  // namespace

LoraUpdate LoraUpdate::Part(const Selection& selection) const {
  LoraUpdate part = *this;
  if (selection.runs.empty()) return part;
  if (kronecker.defined()) {
    CropKronecker(part, selection);
  } else {
    for (LoraFactors* pair : {&part.factors, &part.hadamard}) {
      at::Tensor& cut = selection.dim == 0 ? pair->up : pair->down;
      if (cut.defined()) cut = Select(cut, selection);
    }
  }
  if (dora && dora->axis == selection.dim) {
    Dora& own = *part.dora;
    for (at::Tensor* each :
         {&own.magnitude, &own.weight_squares, &own.products, &own.delta_squares})
      *each = Select(*each, selection);
  }
  return part;
}

LoraUpdate LoraUpdate::To(const at::TensorOptions& options) const {
  LoraUpdate moved = *this;
  for (at::Tensor* each : {&moved.factors.down, &moved.factors.up, &moved.hadamard.down,
                           &moved.hadamard.up, &moved.kronecker}) {
    if (each->defined()) *each = each->to(options).contiguous();
  }
  if (dora) {
    Dora& own = *moved.dora;
    for (at::Tensor* each :
         {&own.magnitude, &own.weight_squares, &own.products, &own.delta_squares}) {
      if (each->defined()) *each = each->to(options.device());
    }
  }
  return moved;
}

at::Tensor LoraUpdate::Product() const {
  at::Tensor product = Multiplied(factors);
  if (hadamard.down.defined()) return product.mul_(Multiplied(hadamard));
  if (!kronecker.defined()) return product;
  product = at::kron(product.dim() == 4 ? kronecker.unsqueeze(2).unsqueeze(3) : kronecker, product);
  for (const Selection& crop : crops) {
    product = crop.runs.size() == 1
                  ? product.narrow(crop.dim, crop.runs[0].first, crop.runs[0].count)
                  : Select(product, crop);
  }
  return product;
}

LoraUpdate::Coefficients LoraUpdate::At(double scale) const {
  if (!dora) return {.add = factors.down.new_full({1}, scale * gain, at::dtype(at::kFloat))};
  const bool blends = dora->rule == Dora::Rule::kBlendsResult;
  const double share = blends ? 1 : scale;  // Of the delta, in the weight that is normalised.
  const at::Tensor norm = dora->weight_squares.add(dora->products, 2 * share)
                              .add_(dora->delta_squares, share * share)
                              .clamp_min_(0)
                              .sqrt_();
  const at::Tensor ratio = dora->magnitude / (norm + std::numeric_limits<float>::epsilon());
  return {blends ? ratio * scale + (1 - scale) : ratio, ratio * (scale * gain)};
}

}  // namespace tessera::weights
