#include "worker/models/flux/single_file.h"

#include <span>

#include <absl/strings/str_cat.h>

#include "worker/models/transformer_file.h"
#include "worker/weights/name_reader.h"

namespace tessera::models {

using weights::NameReader;
using weights::Packing;
using weights::StoredName;

namespace {

struct Counterpart {
  const char* layer;
  const char* original;
  Packing packing;
};

constexpr Counterpart kDoubleBlockLayers[] = {
    {"norm1.linear", "img_mod.lin"},
    {"attn.to_q", "img_attn.qkv", Packing::Third(0)},
    {"attn.to_k", "img_attn.qkv", Packing::Third(1)},
    {"attn.to_v", "img_attn.qkv", Packing::Third(2)},
    {"attn.norm_q", "img_attn.norm.query_norm"},
    {"attn.norm_k", "img_attn.norm.key_norm"},
    {"attn.to_out.0", "img_attn.proj"},
    {"ff.net.0.proj", "img_mlp.0"},
    {"ff.net.2", "img_mlp.2"},
    {"norm1_context.linear", "txt_mod.lin"},
    {"attn.add_q_proj", "txt_attn.qkv", Packing::Third(0)},
    {"attn.add_k_proj", "txt_attn.qkv", Packing::Third(1)},
    {"attn.add_v_proj", "txt_attn.qkv", Packing::Third(2)},
    {"attn.norm_added_q", "txt_attn.norm.query_norm"},
    {"attn.norm_added_k", "txt_attn.norm.key_norm"},
    {"attn.to_add_out", "txt_attn.proj"},
    {"ff_context.net.0.proj", "txt_mlp.0"},
    {"ff_context.net.2", "txt_mlp.2"}};

// linear1 has the queries, the keys, the values, and an MLP that is four times as wide as each.
constexpr Counterpart kSingleBlockLayers[] = {
    {"norm.linear", "modulation.lin"},
    {"attn.to_q", "linear1", {.first = 0, .parts = 7}},
    {"attn.to_k", "linear1", {.first = 1, .parts = 7}},
    {"attn.to_v", "linear1", {.first = 2, .parts = 7}},
    {"proj_mlp", "linear1", {.first = 3, .count = 4, .parts = 7}},
    {"attn.norm_q", "norm.query_norm"},
    {"attn.norm_k", "norm.key_norm"},
    {"proj_out", "linear2"}};

constexpr Counterpart kOuterLayers[] = {
    {"x_embedder", "img_in"},
    {"context_embedder", "txt_in"},
    {"time_text_embed.timestep_embedder.linear_1", "time_in.in_layer"},
    {"time_text_embed.timestep_embedder.linear_2", "time_in.out_layer"},
    {"time_text_embed.guidance_embedder.linear_1", "guidance_in.in_layer"},
    {"time_text_embed.guidance_embedder.linear_2", "guidance_in.out_layer"},
    {"time_text_embed.text_embedder.linear_1", "vector_in.in_layer"},
    {"time_text_embed.text_embedder.linear_2", "vector_in.out_layer"},
    // The original has the shift first, and diffusers the scale.
    {"norm_out.linear", "final_layer.adaLN_modulation.1", Packing::SwappedHalves()},
    {"proj_out", "final_layer.linear"}};

}  // namespace

std::vector<StoredName> FluxOriginalNaming(const std::string& name) {
  NameReader reader(name);
  std::string block;
  std::span<const Counterpart> layers = kOuterLayers;
  if (const auto index = reader.TakeItem("transformer_blocks")) {
    block = absl::StrCat("double_blocks.", *index, ".");
    layers = kDoubleBlockLayers;
  } else if (const auto single = reader.TakeItem("single_transformer_blocks")) {
    block = absl::StrCat("single_blocks.", *single, ".");
    layers = kSingleBlockLayers;
  }
  for (const Counterpart& counterpart : layers) {
    if (!reader.Take(counterpart.layer)) continue;
    const std::string layer = block + counterpart.original;
    const StoredName stored = {layer + reader.Rest(), counterpart.packing};
    // A norm's weight is its "scale", but for the files of later versions of ComfyUI.
    if (layer.ends_with("_norm")) return {{layer + ".scale"}, stored};
    return {stored};
  }
  return {{name}};
}

SourcePtr OpenFluxFile(const weights::WeightFiles& file,
                       const weights::ModelSource::Options& options) {
  const auto found = TransformerFile::Find(
      file, FluxOriginalNaming,
      {"x_embedder.weight", "time_text_embed.text_embedder.linear_1.weight",
       "single_transformer_blocks.0.proj_mlp.weight", "norm_out.linear.weight"});
  if (!found) return nullptr;
  const bool is_dev = found->Has("time_text_embed.guidance_embedder.linear_1.weight");
  return found->Open(
      {.family = "FLUX.1",
       .transformer_class = "FluxTransformer2DModel",
       .repositories = {is_dev ? "black-forest-labs/FLUX.1-dev"
                               : "black-forest-labs/FLUX.1-schnell"},
       .block_counts = {{"num_layers", found->CountBlocks("transformer_blocks", "double_blocks")},
                        {"num_single_layers",
                         found->CountBlocks("single_transformer_blocks", "single_blocks")}},
       .widths = {{"in_channels", found->Columns("x_embedder.weight")},
                  {"joint_attention_dim", found->Columns("context_embedder.weight")}},
       .guidance_embeds = is_dev,
       .text_encoders = {{"text_encoders.clip_l.transformer.", "text_encoder"},
                         {"text_encoders.t5xxl.transformer.", "text_encoder_2"}}},
      options);
}

}  // namespace tessera::models
