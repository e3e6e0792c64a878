#include "worker/weights/lora_file.h"

#include <cmath>
#include <optional>
#include <tuple>
#include <utility>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include "worker/weights/checkpoint.h"
#include "worker/weights/config.h"
#include "worker/weights/input_file.h"
#include "worker/weights/model_error.h"
#include "worker/weights/stored_tensor.h"

namespace tessera::weights {
namespace {

// What a file holds for one layer.
struct LoraParts {
  at::Tensor down, up, alpha;
};

// kohya writes underscores for dots, so all names are compared that way.
std::string FlatName(absl::string_view component, absl::string_view layer) {
  return absl::StrCat(component, " ",
                      absl::StrReplaceAll(layer, {{".processor.", "_"}, {".", "_"}}));
}

// Which part of which layer a key is. Nothing if it is no LoRA's.
std::optional<std::pair<at::Tensor LoraParts::*, std::string>> ParseLoraKey(
    absl::string_view key, const std::string& backbone) {
  at::Tensor LoraParts::*part = nullptr;
  for (const auto& [suffix, its_part] : {std::pair(".alpha", &LoraParts::alpha),
                                         {".lora_A.weight", &LoraParts::down},
                                         {".lora_B.weight", &LoraParts::up},
                                         {".lora_A.default.weight", &LoraParts::down},
                                         {".lora_B.default.weight", &LoraParts::up},
                                         {".lora_down.weight", &LoraParts::down},
                                         {".lora_up.weight", &LoraParts::up},
                                         {".lora.down.weight", &LoraParts::down},
                                         {".lora.up.weight", &LoraParts::up},
                                         {"_lora.down.weight", &LoraParts::down},
                                         {"_lora.up.weight", &LoraParts::up},
                                         {".lora_linear_layer.down.weight", &LoraParts::down},
                                         {".lora_linear_layer.up.weight", &LoraParts::up}}) {
    if (part == nullptr && absl::ConsumeSuffix(&key, suffix)) part = its_part;
  }
  if (part == nullptr) return std::nullopt;
  // kohya calls a transformer a UNet too.
  for (const auto& [prefix, component] : std::initializer_list<std::pair<std::string, std::string>>{
           {"lora_unet_", backbone},
           {backbone + ".", backbone},
           {"lora_" + backbone + "_", backbone},
           {"diffusion_model.", backbone},
           {"base_model.model.", backbone},
           {"lora_te_", "text_encoder"},
           {"lora_te1_", "text_encoder"},
           {"text_encoder.", "text_encoder"},
           {"text_encoders.clip_l.transformer.", "text_encoder"},
           {"lora_te2_", "text_encoder_2"},
           {"text_encoder_2.", "text_encoder_2"}}) {
    if (absl::ConsumePrefix(&key, prefix)) return std::pair(part, FlatName(component, key));
  }
  return std::pair(part, FlatName(backbone, key));
}

// PEFT's configuration, which has the alphas that its files lack. It is beside the file, or in its
// metadata.
Config ReadPeftConfig(const std::filesystem::path& file,
                      std::map<std::string, std::string> metadata) {
  const std::filesystem::path beside = file.parent_path() / "adapter_config.json";
  if (file.filename() == kPeftFile && IsListed(beside)) return Config::Read(beside);
  return Config::Parse(file, metadata.try_emplace("lora_adapter_metadata", "{}").first->second);
}

double GainFromPeft(const Config& peft, const std::string& component, const std::string& layer,
                    double rank) {
  // That of a whole pipeline has each key after its component's name.
  const std::string prefix = peft.Has("lora_alpha") ? "" : component + ".";
  double alpha = peft.Get(prefix + "lora_alpha", rank);
  if (peft.Has(prefix + "alpha_pattern")) {
    const Config patterns = peft.Child(prefix + "alpha_pattern");
    for (const std::string& ending : patterns.Keys()) {
      if (absl::EndsWith("." + layer, "." + ending)) alpha = patterns.Get<double>(ending);
    }
  }
  return alpha / (peft.Get(prefix + "use_rslora", false) ? std::sqrt(rank) : rank);
}

// A 1x1 convolution is a linear layer.
at::Tensor WithoutUnitKernel(const at::Tensor& factor) {
  return factor.dim() == 4 ? factor.squeeze({2, 3}) : factor;
}

// LibTorch can do little with fp8 on the host.
at::Tensor LoadWidened(const at::Tensor& stored) {
  return c10::isFloat8Type(stored.scalar_type()) ? Load(stored).to(at::kFloat) : Load(stored);
}

std::string WhyUnmatched(const std::string& key) {
  if (absl::StrContains(FlatName("", key), "encoder_block_"))
    return key + " adapts T5, which takes no LoRA: use the file without its T5 tensors";
  return key + " matches no layer: is it for another model?";
}

}  // namespace

void LoraTargets::Add(const std::string& component, const std::string& layer,
                      const std::vector<int64_t>& shape, const std::vector<StoredName>& originals) {
  const std::string in_processors = absl::StrReplaceAll(layer, {{"to_out.0", "to_out"},
                                                                {"q_proj", "to_q"},
                                                                {"k_proj", "to_k"},
                                                                {"v_proj", "to_v"},
                                                                {"out_proj", "to_out"}});
  const std::string unprefixed(absl::StripPrefix(layer, "text_model."));
  std::map<std::string, Target> by_name;
  for (const std::string& name : {layer, in_processors, unprefixed})
    by_name.emplace(FlatName(component, name), Target{component, layer, shape});
  for (const StoredName& original : originals) {
    by_name.emplace(FlatName(component, original.key),
                    Target{component, layer, shape, original.packing, /*is_original=*/true});
  }
  by_flat_name_.merge(by_name);
}

Lora LoraTargets::Read(const std::filesystem::path& file) const {
  FileLog log;
  std::map<std::string, std::string> metadata;
  // By component, layer, and whether the name is the original one.
  std::map<std::tuple<std::string, std::string, bool>, std::pair<const Target*, LoraParts>> layers;
  const TensorMap tensors = OpenSafetensors(file, &metadata);
  const Config peft = ReadPeftConfig(file, metadata);
  for (const auto& [key, tensor] : tensors) {
    const auto parsed = ParseLoraKey(key, backbone_);
    if (!parsed)
      throw ModelError(file, key +
                                 " is no part of a plain LoRA; DoRA, LoHa, LoKr and bundled "
                                 "embeddings are not implemented");
    const auto& [part, name] = *parsed;
    const auto [first, last] = by_flat_name_.equal_range(name);
    if (first == last) throw ModelError(file, WhyUnmatched(key));
    // Trainers that wrap a model's original code publish the file alone, to be read as it is.
    if (key.starts_with("base_model.model.") && !peft.Has("lora_alpha") &&
        !first->second.is_original) {
      throw ModelError(file, absl::StrCat("is PEFT's, and lacks its alpha: keep it as NAME/",
                                          kPeftFile, ", beside its adapter_config.json"));
    }
    for (auto match = first; match != last; ++match) {
      const Target& target = match->second;
      auto& [known, parts] = layers[{target.component, target.layer, target.is_original}];
      known = &target;
      if (std::exchange(parts.*part, tensor).defined())
        throw ModelError(file, key + " is there under two names");
    }
  }
  if (layers.empty()) throw ModelError(file, "holds no LoRA");

  Lora lora;
  for (const auto& [name, entry] : layers) {
    const Target* target = entry.first;
    LoraParts parts = entry.second;
    const auto twin = layers.find({target->component, target->layer, !target->is_original});
    if (twin != layers.end()) {
      // A converted file may keep the original names too. As in diffusers, its own come first.
      const LoraParts& other = twin->second.second;
      if (other.up.defined() && (target->is_original || !parts.up.defined())) continue;
      if (!parts.alpha.defined() && !other.up.defined()) parts.alpha = other.alpha;
    }
    if (!parts.down.defined() || !parts.up.defined())
      throw ModelError(file, target->layer + " lacks one of its two factors");
    const LoraFactors factors = {WithoutUnitKernel(parts.down), WithoutUnitKernel(parts.up)};
    const Packing packing = target->packing;
    const int64_t rows = target->shape[0] * packing.parts / packing.count;
    std::vector<int64_t> down_shape = target->shape;
    const int64_t rank = down_shape[0] = factors.up.dim() == 2 ? factors.up.size(1) : 0;
    if (rank == 0 || factors.up.size(0) != rows || factors.down.sizes() != down_shape ||
        !factors.up.is_floating_point() || !factors.down.is_floating_point() ||
        (parts.alpha.defined() && parts.alpha.numel() != 1)) {
      throw ModelError(file,
                       c10::str("the factors ", parts.up.sizes(), " and ", parts.down.sizes(),
                                " do not fit ", target->layer, ", ", at::IntArrayRef(target->shape),
                                ": is it for another model?"));
    }
    const auto divisor = static_cast<double>(rank);
    // The layers of a fused one share its first factor, and each has its rows of the second.
    lora.components[target->component][target->layer] = {
        .down = LoadWidened(factors.down),
        .up = Select(LoadWidened(factors.up), RowsOf(packing, rows)),
        .gain = parts.alpha.defined()
                    ? LoadWidened(parts.alpha).item<double>() / divisor
                    : GainFromPeft(peft, target->component, target->layer, divisor)};
  }
  std::vector<uint64_t> digests;
  for (const auto& opened : log.files()) digests.push_back(opened->Digest());
  lora.digest = JoinDigests(digests);
  return lora;
}

}  // namespace tessera::weights
