#include "worker/models/vae/vae_file.h"

#include "worker/weights/model_error.h"
#include "worker/weights/name_reader.h"

namespace tessera::models {

using weights::Checkpoint;
using weights::Config;
using weights::ModelError;
using weights::NameReader;
using weights::Naming;
using weights::StoredName;
using weights::WeightFiles;

namespace {

std::vector<StoredName> VaeNames(int64_t blocks, const std::string& diffusers_name) {
  NameReader name(diffusers_name);
  // FLUX.2's code has these inside the two halves.
  if (name.Take("quant_conv")) return {{diffusers_name}, {"encoder." + diffusers_name}};
  if (name.Take("post_quant_conv")) return {{diffusers_name}, {"decoder." + diffusers_name}};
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

Naming OriginalVaeNaming(const Config& vae_config) {
  const int64_t blocks =
      std::ssize(vae_config.Get<std::vector<int64_t>>("block_out_channels", {64}));
  return [blocks](const std::string& name) { return VaeNames(blocks, name); };
}

std::shared_ptr<const Checkpoint> EmbeddedVae(const WeightFiles& file, const Config& config) {
  for (const std::string prefix : kEmbeddedVaePrefixes) {
    if (file.HasUnder(prefix + "decoder.mid_block."))
      return Checkpoint::Under(file, prefix, weights::DiffusersNaming);
    if (file.HasUnder(prefix)) return Checkpoint::Under(file, prefix, OriginalVaeNaming(config));
  }
  return nullptr;
}

std::shared_ptr<const Checkpoint> OpenVaeFile(const std::filesystem::path& file,
                                              const Config& config) {
  const WeightFiles stored = WeightFiles::Open(file);
  if (stored.HasUnder("decoder.mid_block.")) return Checkpoint::Of(stored);
  if (stored.HasUnder("decoder.mid.")) return Checkpoint::Of(stored, OriginalVaeNaming(config));
  if (auto vae = EmbeddedVae(stored, config)) return vae;
  throw ModelError(file,
                   "holds no Stable Diffusion or FLUX VAE, in diffusers' naming or the original");
}

}  // namespace tessera::models
