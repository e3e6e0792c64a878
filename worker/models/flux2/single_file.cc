#include "worker/models/flux2/single_file.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include "worker/models/flux/single_file.h"
#include "worker/models/transformer_file.h"
#include "worker/weights/model_error.h"
#include "worker/weights/name_reader.h"

namespace tessera::models {

// The original code kept FLUX.1's names where diffusers did not. linear1 is fused in both.
std::vector<weights::StoredName> Flux2OriginalNaming(const std::string& name) {
  weights::NameReader reader(name);
  if (const auto index = reader.TakeItem("single_transformer_blocks")) {
    for (const auto& [layer, original] :
         {std::pair("attn.to_qkv_mlp_proj", "linear1"), {"attn.to_out", "linear2"}}) {
      if (reader.Take(layer))
        return {{absl::StrCat("single_blocks.", *index, ".", original, reader.Rest())}};
    }
  }
  if (name.starts_with("double_stream_modulation") || name.starts_with("single_stream_modulation"))
    return {{absl::StrReplaceAll(name, {{".linear.", ".lin."}})}};
  return FluxOriginalNaming(absl::StrReplaceAll(name, {{"time_guidance_embed.", "time_text_embed."},
                                                       {".linear_in.", ".net.0.proj."},
                                                       {".linear_out.", ".net.2."}}));
}

SourcePtr OpenFlux2File(const weights::WeightFiles& file,
                        const weights::ModelSource::Options& options) {
  constexpr int64_t kTextChannelsOf9B = 12288;
  const auto found =
      TransformerFile::Find(file, Flux2OriginalNaming,
                            {"x_embedder.weight", "single_stream_modulation.linear.weight",
                             "single_transformer_blocks.0.attn.to_qkv_mlp_proj.weight"});
  if (!found) return nullptr;
  const bool embeds_guidance = found->Has("time_guidance_embed.guidance_embedder.linear_1.weight");
  if (embeds_guidance && options.model_config.empty()) {
    throw weights::ModelError(
        file.path, "is a transformer of FLUX.2 dev, and of FLUX.2 only klein is implemented");
  }
  const int64_t text_channels = found->Columns("context_embedder.weight");
  const std::string size = text_channels == kTextChannelsOf9B ? "9B" : "4B";
  return found->Open(
      {.family = "FLUX.2 klein",
       .transformer_class = "Flux2Transformer2DModel",
       .repositories =
           found->DistilledOrBase("klein", "kleinbase", "black-forest-labs/FLUX.2-klein-" + size,
                                  "black-forest-labs/FLUX.2-klein-base-" + size),
       .block_counts = {{"num_layers", found->CountBlocks("transformer_blocks", "double_blocks")},
                        {"num_single_layers",
                         found->CountBlocks("single_transformer_blocks", "single_blocks")}},
       .widths = {{"in_channels", found->Columns("x_embedder.weight")},
                  {"joint_attention_dim", text_channels}},
       .guidance_embeds = embeds_guidance,
       .text_encoders = {{"text_encoders.qwen3_4b.transformer.", "text_encoder"},
                         {"text_encoders.qwen3_8b.transformer.", "text_encoder"}}},
      options);
}

}  // namespace tessera::models
