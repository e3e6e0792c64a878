#include "worker/weights/lora_file.h"

#include <optional>
#include <tuple>
#include <utility>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include "common/model_files/lora_folder.h"
#include "worker/weights/config.h"
#include "worker/weights/input_file.h"
#include "worker/weights/lora_parts.h"
#include "worker/weights/model_error.h"
#include "worker/weights/safetensors.h"

namespace tessera::weights {
namespace {

// kohya writes underscores for dots, so all names are compared that way.
std::string FlatName(absl::string_view component, absl::string_view layer) {
  return absl::StrCat(component, " ",
                      absl::StrReplaceAll(layer, {{".processor.", "_"}, {".", "_"}}));
}

// Which part of which layer a key is. Nothing if it is no LoRA's.
std::optional<std::pair<LoraParts::Part, std::string>> ParseLoraKey(absl::string_view key,
                                                                    const std::string& backbone) {
  const LoraParts::Part part = LoraParts::ConsumeSuffix(key);
  if (part == nullptr) return std::nullopt;
  // kohya calls a transformer a UNet too.
  for (const auto& [prefix, component] : std::initializer_list<std::pair<std::string, std::string>>{
           {"lora_unet_", backbone},
           {backbone + ".", backbone},
           {"lora_" + backbone + "_", backbone},
           {"lycoris_", backbone},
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
  const std::optional<std::filesystem::path> beside = PeftConfigOf(file);
  if (beside && IsListed(*beside)) return Config::Read(*beside);
  return Config::Parse(file, metadata.try_emplace("lora_adapter_metadata", "{}").first->second);
}

// Of the stored layer, perhaps a fused one, that holds a layer of this shape.
int64_t StoredRows(const std::vector<int64_t>& shape, Packing packing) {
  return shape[0] * packing.parts / packing.count;
}

Selection OwnRows(const std::vector<int64_t>& shape, Packing packing) {
  return packing == Packing() ? Selection() : RowsOf(packing, StoredRows(shape, packing));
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

void LoraTargets::SetWeights(const std::string& component,
                             std::shared_ptr<const Checkpoint> weights) {
  weights_[component] = std::move(weights);
}

void LoraTargets::SumForDora(const std::filesystem::path& file, const std::string& name,
                             LoraUpdate& update) const {
  Dora& dora = *update.dora;
  for (at::Tensor* sums : {&dora.weight_squares, &dora.products, &dora.delta_squares})
    *sums = at::zeros_like(dora.magnitude);
  std::vector<int64_t> across = {1 - dora.axis};
  if (dora.magnitude.dim() == 4) across.insert(across.end(), {2, 3});

  const auto [first, last] = by_flat_name_.equal_range(name);
  for (auto match = first; match != last; ++match) {
    const Target& target = match->second;
    if (!weights_.contains(target.component))
      throw ModelError(file, "is a DoRA, which " + target.component + " does not take");
    at::Tensor weight;
    try {
      weight = weights_.at(target.component)
                   ->Read(target.layer + ".weight", target.shape, at::kFloat, {});
    } catch (const ModelError&) {  // Its message has the model's path, which is not for clients.
      throw ModelError(
          file,
          "is a DoRA, which needs the model's own file, and that has changed or cannot "
          "be read: restore it, or restart the server");
    }
    const Selection rows = OwnRows(target.shape, target.packing);
    const at::Tensor delta = update.Part(rows).To(at::kFloat).Product() * update.gain;
    const auto add = [&](const at::Tensor& sums, const at::Tensor& terms) {
      const at::Tensor own = terms.sum(across, /*keepdim=*/true);
      if (dora.axis == 1 || rows.runs.empty()) {
        sums.add_(own);
      } else {
        sums.index_copy_(0, Select(at::arange(sums.size(0)), rows), own);
      }
    };
    add(dora.weight_squares, weight * weight);
    add(dora.products, weight * delta);
    add(dora.delta_squares, delta * delta);
  }
}

Lora LoraTargets::Read(const std::filesystem::path& file) const {
  FileLog log;
  std::map<std::string, std::string> metadata;
  // By component, layer, and whether the name is the original one.
  std::map<std::tuple<std::string, std::string, bool>,
           std::pair<Targets::const_iterator, LoraParts>>
      layers;
  const TensorMap tensors = OpenSafetensors(file, &metadata);
  const Config peft = ReadPeftConfig(file, metadata);
  for (const auto& [key, tensor] : tensors) {
    const auto parsed = ParseLoraKey(key, backbone_);
    if (!parsed) {
      throw ModelError(file,
                       key +
                           " is no part of a LoRA, LoCon, LoHa, LoKr or DoRA; other kinds and "
                           "bundled embeddings are not implemented");
    }
    const auto& [part, name] = *parsed;
    const auto [first, last] = by_flat_name_.equal_range(name);
    if (first == last) throw ModelError(file, WhyUnmatched(key));
    // Trainers that wrap a model's original code publish the file alone, to be read as it is.
    if (key.starts_with("base_model.model.") && !peft.Has("lora_alpha") && !peft.Has("alpha") &&
        !first->second.is_original) {
      throw ModelError(file,
                       "is PEFT's, and lacks its alpha: keep it as NAME/adapter_model.safetensors, "
                       "beside its adapter_config.json");
    }
    for (auto match = first; match != last; ++match) {
      const Target& target = match->second;
      auto& [known, parts] = layers[{target.component, target.layer, target.is_original}];
      known = match;
      if (std::exchange(parts.*part, tensor).defined())
        throw ModelError(file, key + " is there under two names");
    }
  }
  if (layers.empty()) throw ModelError(file, "holds no LoRA");

  Lora lora;
  std::map<std::string, LoraUpdate> by_flat_name;  // So that the layers of a fused one share it.
  for (const auto& [key, entry] : layers) {
    const auto& [flat_name, target] = *entry.first;
    LoraParts parts = entry.second;
    const auto twin = layers.find({target.component, target.layer, !target.is_original});
    if (twin != layers.end()) {
      // A converted file may keep the original names too. As in diffusers, its own come first.
      const LoraParts& other = twin->second.second;
      if (other.has_factors() && (target.is_original || !parts.has_factors())) continue;
      if (!parts.alpha.defined() && !other.has_factors()) parts.alpha = other.alpha;
    }
    const auto [whole, is_new] = by_flat_name.try_emplace(flat_name);
    LoraUpdate& update = whole->second;
    if (is_new) {
      LoraLayer stored = {file, peft, target.component, target.layer, target.shape};
      stored.shape[0] = StoredRows(target.shape, target.packing);
      update = LoadUpdate(parts, stored);
      if (update.dora) SumForDora(file, flat_name, update);
    }
    lora.components[target.component][target.layer] =
        update.Part(OwnRows(target.shape, target.packing));
  }
  std::vector<uint64_t> digests;
  for (const auto& opened : log.files()) digests.push_back(opened->Digest());
  lora.digest = JoinDigests(digests);
  return lora;
}

}  // namespace tessera::weights
