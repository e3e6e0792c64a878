#include "worker/models/z_image/single_file.h"

#include <absl/strings/str_replace.h>

#include "worker/models/transformer_file.h"

namespace tessera::models {

std::vector<weights::StoredName> ZImageOriginalNaming(const std::string& name) {
  using weights::Packing;
  weights::StoredName stored = {
      absl::StrReplaceAll(name, {{"all_x_embedder.2-1.", "x_embedder."},
                                 {"all_final_layer.2-1.", "final_layer."},
                                 {".attention.norm_q.", ".attention.q_norm."},
                                 {".attention.norm_k.", ".attention.k_norm."},
                                 {".attention.to_out.0.", ".attention.out."}})};
  for (const auto& [part, packing] : {std::pair(".to_q.", Packing::Third(0)),
                                      {".to_k.", Packing::Third(1)},
                                      {".to_v.", Packing::Third(2)}}) {
    if (absl::StrReplaceAll({{part, ".qkv."}}, &stored.key) > 0) stored.packing = packing;
  }
  return {stored};
}

SourcePtr OpenZImageFile(const weights::WeightFiles& file,
                         const weights::ModelSource::Options& options) {
  // Lumina 2 has no learned padding.
  const auto found = TransformerFile::Find(
      file, ZImageOriginalNaming,
      {"cap_pad_token", "all_x_embedder.2-1.weight", "layers.0.attention.to_q.weight"});
  if (!found) return nullptr;
  return found->Open(
      {.family = "Z-Image",
       .transformer_class = "ZImageTransformer2DModel",
       .repositories = found->DistilledOrBase("turbo", "imagebase", "Tongyi-MAI/Z-Image-Turbo",
                                              "Tongyi-MAI/Z-Image"),
       .block_counts = {{"n_layers", found->CountBlocks("layers", "layers")},
                        {"n_refiner_layers", found->CountBlocks("noise_refiner", "noise_refiner")}},
       .widths = {{"dim", found->Columns("layers.0.attention.to_q.weight")},
                  {"cap_feat_dim", found->Columns("cap_embedder.1.weight")}},
       .text_encoders = {{"text_encoders.qwen3_4b.transformer.", "text_encoder"}}},
      options);
}

}  // namespace tessera::models
