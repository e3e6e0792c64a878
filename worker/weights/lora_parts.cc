#include "worker/weights/lora_parts.h"

#include <cmath>
#include <optional>
#include <utility>

#include <absl/strings/match.h>
#include <absl/strings/strip.h>
#include <c10/util/accumulate.h>

#include "worker/weights/model_error.h"
#include "worker/weights/stored_tensor.h"

namespace tessera::weights {
namespace {

constexpr std::pair<const char*, LoraParts::Part> kLoraSuffixes[] = {
    {".alpha", &LoraParts::alpha},
    {".lora_A", &LoraParts::down},
    {".lora_B", &LoraParts::up},
    {".lora_down", &LoraParts::down},
    {".lora_up", &LoraParts::up},
    {".lora_mid", &LoraParts::mid},
    {".lora.down", &LoraParts::down},
    {".lora.up", &LoraParts::up},
    {"_lora.down", &LoraParts::down},
    {"_lora.up", &LoraParts::up},
    {".lora_linear_layer.down", &LoraParts::down},
    {".lora_linear_layer.up", &LoraParts::up},
    {".hada_w1_a", &LoraParts::hada_w1_a},
    {".hada_w1_b", &LoraParts::hada_w1_b},
    {".hada_t1", &LoraParts::hada_t1},
    {".hada_w2_a", &LoraParts::hada_w2_a},
    {".hada_w2_b", &LoraParts::hada_w2_b},
    {".hada_t2", &LoraParts::hada_t2},
    {".lokr_w1", &LoraParts::lokr_w1},
    {".lokr_w1_a", &LoraParts::lokr_w1_a},
    {".lokr_w1_b", &LoraParts::lokr_w1_b},
    {".lokr_w2", &LoraParts::lokr_w2},
    {".lokr_w2_a", &LoraParts::lokr_w2_a},
    {".lokr_w2_b", &LoraParts::lokr_w2_b},
    {".lokr_t2", &LoraParts::lokr_t2},
    {".dora_scale", &LoraParts::dora_scale},
    {".lora_magnitude_vector", &LoraParts::magnitude_vector}};

// LibTorch can do little with fp8 on the host.
at::Tensor LoadWidened(const at::Tensor& stored) {
  return c10::isFloat8Type(stored.scalar_type()) ? Load(stored).to(at::kFloat) : Load(stored);
}

// Takes each part as it is used, so that none is passed over in silence.
class UpdateLoader {
 public:
  UpdateLoader(LoraParts parts, const LoraLayer& layer) : left_(std::move(parts)), layer_(layer) {}

  LoraUpdate Run() {
    const bool is_lycoris = left_.is_loha() || left_.is_lokr();
    LoraUpdate update;
    if (left_.is_loha()) {
      update.factors = Pair(left_.hada_w1_a, left_.hada_w1_b, left_.hada_t1, layer_.shape);
      update.hadamard = Pair(left_.hada_w2_a, left_.hada_w2_b, left_.hada_t2, layer_.shape);
    } else if (left_.is_lokr()) {
      update = Lokr();
    } else {
      update.factors = Pair(left_.up, left_.down, left_.mid, layer_.shape);
    }
    update.gain = Gain(is_lycoris ? "alpha" : "lora_alpha");
    if (left_.dora_scale.defined()) {
      update.dora = DoraOf(Take(left_.dora_scale), Dora::Rule::kBlendsResult);
    } else if (left_.magnitude_vector.defined()) {
      update.dora = DoraOf(Take(left_.magnitude_vector), Dora::Rule::kScalesDelta);
    }
    for (const auto& [suffix, part] : kLoraSuffixes) {
      if ((left_.*part).defined())
        Refuse(layer_.name + " has tensors of two kinds of LoRA, or of two forms of one");
    }
    return update;
  }

 private:
  [[noreturn]] void Refuse(const std::string& cause) const { throw ModelError(layer_.file, cause); }

  template <typename... More>
  [[noreturn]] void RefuseShapes(const at::Tensor& first, const More&... more) const {
    Refuse(c10::str("the factors ", first.sizes(), c10::str(" and ", more.sizes())...,
                    " do not fit ", layer_.name, ", ", at::IntArrayRef(layer_.shape),
                    ": is it for another model?"));
  }

  at::Tensor LoadFinite(const at::Tensor& part) const {
    at::Tensor values = LoadWidened(part);
    if (values.isfinite().all().item<bool>()) return values;
    Refuse(layer_.name +
           " has values that are not finite: its training went wrong, or the file is damaged");
  }

  // A 1x1 convolution is a linear layer.
  at::Tensor Take(at::Tensor& part) const {
    if (!part.defined()) Refuse(layer_.name + " lacks one of its factors");
    if (!part.is_floating_point() || part.dim() == 0 || part.numel() == 0) RefuseShapes(part);
    const at::Tensor values = LoadFinite(std::exchange(part, {}));
    const bool has_unit_kernel = values.dim() == 4 && values.size(2) * values.size(3) == 1;
    return has_unit_kernel ? values.squeeze({2, 3}) : values;
  }

  // Factors whose product has `shape`. A core goes into the first one.
  LoraFactors Pair(at::Tensor& up_part, at::Tensor& down_part, at::Tensor& core_part,
                   std::vector<int64_t> shape) {
    // With a core, LoHa and LoKr keep their second factor transposed.
    const bool is_transposed = core_part.defined() && &up_part != &left_.up;
    at::Tensor up = Take(up_part);
    at::Tensor down = Take(down_part);
    if (up.dim() != 2) RefuseShapes(up, down);
    if (is_transposed) up = up.t();
    rank_ = down.size(0);
    if (core_part.defined()) {
      const at::Tensor core = Take(core_part);
      if (core.dim() < 2 || down.dim() != 2 || core.size(1) != down.size(0))
        RefuseShapes(up, core, down);
      down = at::einsum("ij...,jk->ik...", {core.to(at::kFloat), down.to(at::kFloat)});
    }
    const int64_t outputs = std::exchange(shape[0], up.size(1));
    const bool is_flattened = down.dim() == 2 && down.size(0) == shape[0] &&
                              down.numel() == c10::multiply_integers(shape);
    if (up.size(0) != outputs || (down.sizes() != shape && !is_flattened)) RefuseShapes(up, down);
    return {down.reshape(shape), up};
  }

  LoraUpdate Lokr() {
    LoraUpdate update;
    if (left_.lokr_w1.defined()) {
      update.kronecker = Take(left_.lokr_w1);
    } else {
      const at::Tensor up = Take(left_.lokr_w1_a);
      const at::Tensor down = Take(left_.lokr_w1_b);
      if (up.dim() != 2 || down.dim() != 2 || up.size(1) != down.size(0) ||
          up.size(0) > layer_.shape[0] || down.size(1) > layer_.shape[1]) {
        RefuseShapes(up, down);
      }
      update.kronecker = up.to(at::kFloat).mm(down.to(at::kFloat));
      rank_ = down.size(0);
    }
    const at::Tensor& first = update.kronecker;
    std::vector<int64_t> block = layer_.shape;
    if (first.dim() != 2 || block[0] % first.size(0) != 0 || block[1] % first.size(1) != 0)
      RefuseShapes(first);
    block[0] /= first.size(0);
    block[1] /= first.size(1);
    if (left_.lokr_w2.defined()) {
      update.factors.down = Take(left_.lokr_w2);
      if (update.factors.down.sizes() != block) RefuseShapes(first, update.factors.down);
    } else {
      update.factors = Pair(left_.lokr_w2_a, left_.lokr_w2_b, left_.lokr_t2, block);
    }
    return update;
  }

  // `alpha_key` is that of PEFT's configuration for this kind.
  double Gain(const std::string& alpha_key) {
    if (const at::Tensor alpha = std::exchange(left_.alpha, {}); alpha.defined()) {
      if (alpha.numel() != 1) RefuseShapes(alpha);
      // LyCORIS does not scale a LoKr of two whole matrices, whatever alpha it is saved with.
      return rank_ ? LoadFinite(alpha).item<double>() / static_cast<double>(*rank_) : 1;
    }
    // That of a whole pipeline has each key after its component's name.
    const Config& peft = layer_.peft;
    const std::string prefix = peft.Has(alpha_key) ? "" : layer_.component + ".";
    const auto setting = [&](const std::string& key, const std::string& pattern, double value) {
      value = peft.Get(prefix + key, value);
      if (!peft.Has(prefix + pattern)) return value;
      const Config patterns = peft.Child(prefix + pattern);
      for (const std::string& ending : patterns.Keys()) {
        if (absl::EndsWith("." + layer_.name, "." + ending)) value = patterns.Get<double>(ending);
      }
      return value;
    };
    const double rank = rank_ ? static_cast<double>(*rank_) : setting("r", "rank_pattern", 1);
    return setting(alpha_key, "alpha_pattern", rank) /
           (peft.Get(prefix + "use_rslora", false) ? std::sqrt(rank) : rank);
  }

  // LyCORIS keeps [out, 1] or [1, in]. PEFT's are always of the outputs, [out] or [1, out].
  Dora DoraOf(const at::Tensor& magnitude, Dora::Rule rule) const {
    const bool is_of_inputs = rule == Dora::Rule::kBlendsResult && magnitude.dim() > 1 &&
                              magnitude.size(0) == 1 && magnitude.numel() == layer_.shape[1];
    const int64_t axis = is_of_inputs ? 1 : 0;
    if (magnitude.numel() != layer_.shape[axis]) RefuseShapes(magnitude);
    std::vector<int64_t> shape(layer_.shape.size(), 1);
    shape[axis] = magnitude.numel();
    return {rule, axis, magnitude.to(at::kFloat).reshape(shape)};
  }

  LoraParts left_;
  const LoraLayer& layer_;
  std::optional<int64_t> rank_;  // Of the latest factors.
};

}  // namespace

LoraParts::Part LoraParts::ConsumeSuffix(absl::string_view& key) {
  // PEFT may leave in the name that it gives an adapter.
  key = absl::StripSuffix(absl::StripSuffix(key, ".weight"), ".default");
  for (const auto& [suffix, part] : kLoraSuffixes) {
    if (absl::ConsumeSuffix(&key, suffix)) return part;
  }
  return nullptr;
}

LoraUpdate LoadUpdate(const LoraParts& parts, const LoraLayer& layer) {
  return UpdateLoader(parts, layer).Run();
}

}  // namespace tessera::weights
