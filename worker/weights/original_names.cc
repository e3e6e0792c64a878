#include "worker/weights/original_names.h"

#include <algorithm>
#include <initializer_list>
#include <numeric>
#include <optional>
#include <utility>

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include "worker/weights/model_error.h"

namespace tessera::weights {
namespace {

// Consumes a dotted name from the left, by whole words.
class NameReader {
 public:
  explicit NameReader(const std::string& name) : rest_("." + name) {}

  bool Take(const std::string& words) {
    if (!(rest_ + ".").starts_with("." + words + ".")) return false;
    rest_.erase(0, words.size() + 1);
    return true;
  }

  // Takes "LIST.N" and returns N.
  std::optional<int64_t> TakeItem(const std::string& list) {
    if (!rest_.starts_with("." + list + ".")) return std::nullopt;
    const size_t first = list.size() + 2;
    const std::string digits = rest_.substr(first, rest_.find('.', first) - first);
    uint32_t index = 0;
    if (!absl::SimpleAtoi(digits, &index)) return std::nullopt;
    rest_.erase(0, first + digits.size());
    return index;
  }

  // What is left, from its dot on, with its start replaced if it is one of `renames`.
  std::string Rest(std::initializer_list<std::pair<const char*, const char*>> renames = {}) const {
    NameReader reader = *this;
    for (const auto& [from, to] : renames) {
      if (reader.Take(from)) return absl::StrCat(".", to, reader.rest_);
    }
    return rest_;
  }

 private:
  std::string rest_;
};

std::string UnetResnetRest(const NameReader& name) {
  return name.Rest({{"norm1", "in_layers.0"},
                    {"conv1", "in_layers.2"},
                    {"time_emb_proj", "emb_layers.1"},
                    {"norm2", "out_layers.0"},
                    {"conv2", "out_layers.3"},
                    {"conv_shortcut", "skip_connection"}});
}

// The original UNet has one flat list for each direction, whose entries are a resnet and then its
// transformer. A downsampler is an entry of its own; an upsampler ends its block's last entry.
std::optional<std::string> UnetBlockName(const Config& config, bool up, int64_t block,
                                         NameReader name) {
  const auto types = config.Get<std::vector<std::string>>(
      "up_block_types",
      {"UpBlock2D", "CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "CrossAttnUpBlock2D"});
  if (block >= std::ssize(types)) return std::nullopt;
  std::vector<int64_t> layers = config.Sizes("layers_per_block", types.size(), 2);
  if (up) std::reverse(layers.begin(), layers.end());
  const int64_t first =
      std::accumulate(layers.begin(), layers.begin() + block, block + (up ? 0 : 1));
  const int64_t last = first + layers[block];
  const int64_t resnets = layers[block] + (up ? 1 : 0);
  const char* list = up ? "output_blocks." : "input_blocks.";

  if (const auto layer = name.TakeItem("resnets")) {
    if (*layer >= resnets) return std::nullopt;
    return absl::StrCat(list, first + *layer, ".0", UnetResnetRest(name));
  }
  if (const auto layer = name.TakeItem("attentions")) {
    if (*layer >= resnets) return std::nullopt;
    return absl::StrCat(list, first + *layer, ".1", name.Rest());
  }
  if (!up && name.Take("downsamplers.0.conv")) {
    return absl::StrCat(list, last, ".0.op", name.Rest());
  }
  if (up && name.Take("upsamplers.0")) {
    const bool has_attention = types[block].find("Attn") != std::string::npos;
    return absl::StrCat(list, last, has_attention ? ".2" : ".1", name.Rest());
  }
  return std::nullopt;
}

std::vector<StoredName> VaeNames(int64_t blocks, const std::string& diffusers_name) {
  NameReader name(diffusers_name);
  const std::string half = name.Take("encoder") ? "encoder" : "decoder";
  if (half == "decoder" && !name.Take("decoder")) return {{diffusers_name}};
  if (name.Take("mid_block.attentions.0")) {
    const std::string attention = half + ".mid.attn_1";
    // Some exporters rename only the norm.
    return {{attention + name.Rest({{"group_norm", "norm"},
                                    {"to_q", "q"},
                                    {"to_k", "k"},
                                    {"to_v", "v"},
                                    {"to_out.0", "proj_out"}})},
            {attention + name.Rest()}};
  }
  std::string path = half;
  if (const auto layer = name.TakeItem("mid_block.resnets")) {
    absl::StrAppend(&path, ".mid.block_", *layer + 1);
  } else if (const auto down = name.TakeItem("down_blocks")) {
    absl::StrAppend(&path, ".down.", *down);
  } else if (const auto up = name.TakeItem("up_blocks")) {
    absl::StrAppend(&path, ".up.", blocks - 1 - *up);  // Numbered by resolution, not by turn.
  }
  if (const auto layer = name.TakeItem("resnets")) absl::StrAppend(&path, ".block.", *layer);
  return {{path + name.Rest({{"conv_shortcut", "nin_shortcut"},
                             {"conv_norm_out", "norm_out"},
                             {"downsamplers.0", "downsample"},
                             {"upsamplers.0", "upsample"}})}};
}

}  // namespace

std::string OriginalUnetName(const Config& unet_config, const std::string& diffusers_name) {
  NameReader name(diffusers_name);
  for (const bool up : {false, true}) {
    const auto block = name.TakeItem(up ? "up_blocks" : "down_blocks");
    if (!block) continue;
    try {
      return UnetBlockName(unet_config, up, *block, name).value_or(diffusers_name);
    } catch (const ModelError&) {
      return diffusers_name;  // Whoever builds the UNet refuses its configuration.
    }
  }
  if (name.Take("mid_block.resnets.0")) return "middle_block.0" + UnetResnetRest(name);
  if (name.Take("mid_block.resnets.1")) return "middle_block.2" + UnetResnetRest(name);
  return name
      .Rest({{"mid_block.attentions.0", "middle_block.1"},
             {"time_embedding.linear_1", "time_embed.0"},
             {"time_embedding.linear_2", "time_embed.2"},
             {"add_embedding.linear_1", "label_emb.0.0"},
             {"add_embedding.linear_2", "label_emb.0.2"},
             {"conv_in", "input_blocks.0.0"},
             {"conv_norm_out", "out.0"},
             {"conv_out", "out.2"}})
      .substr(1);
}

Naming OriginalUnetNaming(const Config& unet_config) {
  return [unet_config](const std::string& name) -> std::vector<StoredName> {
    return {{OriginalUnetName(unet_config, name)}};
  };
}

Naming OriginalVaeNaming(const Config& vae_config) {
  const int64_t blocks =
      std::ssize(vae_config.Get<std::vector<int64_t>>("block_out_channels", {64}));
  return [blocks](const std::string& name) { return VaeNames(blocks, name); };
}

std::vector<StoredName> OpenClipNaming(const std::string& name) {
  if (name == "text_projection.weight")
    return {{.key = "text_projection", .is_transposed = true}, {name}};
  NameReader reader(name);
  reader.Take("text_model");
  const auto layer = reader.TakeItem("encoder.layers");
  if (!layer) {
    return {{reader
                 .Rest({{"embeddings.token_embedding", "token_embedding"},
                        {"embeddings.position_embedding.weight", "positional_embedding"},
                        {"final_layer_norm", "ln_final"}})
                 .substr(1)}};
  }
  const std::string block = absl::StrCat("transformer.resblocks.", *layer);
  for (const auto& [projection, packing] : {std::pair("self_attn.q_proj", Packing::kFirstThird),
                                            {"self_attn.k_proj", Packing::kSecondThird},
                                            {"self_attn.v_proj", Packing::kLastThird}}) {
    if (!reader.Take(projection)) continue;
    return {
        {absl::StrCat(block, ".attn.in_proj_", absl::StripPrefix(reader.Rest(), ".")), packing}};
  }
  return {{block + reader.Rest({{"layer_norm1", "ln_1"},
                                {"layer_norm2", "ln_2"},
                                {"self_attn", "attn"},
                                {"mlp.fc1", "mlp.c_fc"},
                                {"mlp.fc2", "mlp.c_proj"}})}};
}

}  // namespace tessera::weights
