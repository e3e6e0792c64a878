#include "worker/models/sd/original_names.h"

#include <algorithm>
#include <initializer_list>
#include <numeric>
#include <optional>
#include <utility>

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include "worker/weights/model_error.h"
#include "worker/weights/name_reader.h"

namespace tessera::models {

using weights::Config;
using weights::ModelError;
using weights::NameReader;
using weights::Naming;
using weights::Packing;
using weights::StoredName;

namespace {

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
  for (const auto& [projection, packing] : {std::pair("self_attn.q_proj", Packing::Third(0)),
                                            {"self_attn.k_proj", Packing::Third(1)},
                                            {"self_attn.v_proj", Packing::Third(2)}}) {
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

}  // namespace tessera::models
