#include "worker/models/sd/latent_diffusion.h"

#include <algorithm>

#include "worker/models/sd/clip_prompts.h"
#include "worker/models/sd/guidance_embedding.h"
#include "worker/models/sd/original_names.h"
#include "worker/models/unet/time_embedder.h"
#include "worker/models/unet/unet.h"

namespace tessera::models {

DiffusionModel OpenLatentDiffusion(const weights::ModelSource& source,
                                   const std::vector<TextTower>& towers, bool zeros_for_no_text,
                                   bool is_refiner) {
  const Config unet = source.ReadConfig("unet");
  const Config vae = source.ReadConfig("vae");
  vae.Choice("_class_name", {"AutoencoderKL"});
  vae.RequireIfPresent({{"shift_factor", "null"}});
  const bool is_sdxl = unet.Has("addition_embed_type");
  DiffusionModel model = {.scheduler = source.ReadConfig("scheduler"),
                          .denoiser = DescribeUnet(unet, towers[0].tokens()),
                          .autoencoder = is_sdxl ? DescribeStandardisedVae(vae) : DescribeVae(vae),
                          .max_clip_skip = towers[0].spec().max_clip_skip(),
                          .denoiser_component = "unet",
                          .lora_components = {"unet"},
                          .original_naming = OriginalUnetNaming(unet),
                          .describe_controlnet = DescribeControlNet};
  const ValueShape latent = model.autoencoder.latent();
  model.size_multiple = int64_t{1} << latent.level;
  model.defaults.size = Extent::Square(unet.Size("sample_size", 64) << latent.level);

  const auto require = [&](bool fits, const std::string& key, const std::string& other_part) {
    if (!fits) unet.Refuse(key, "does not fit " + other_part);
  };
  int64_t context_channels = 0;
  for (const TextTower& tower : towers) {
    require(tower.tokens() == towers[0].tokens(), "cross_attention_dim",
            "tokenizers of two lengths");
    context_channels += tower.spec().channels;
    model.max_clip_skip = std::min(model.max_clip_skip, tower.spec().max_clip_skip());
    model.parts[tower.component()] = tower.part();
    model.lora_components.insert(tower.component());
  }
  const int64_t in = model.denoiser.input.channels;
  require(in == latent.channels || in == 2 * latent.channels + 1, "in_channels",
          "the VAE's latents");
  require(model.denoiser.output().channels == latent.channels, "out_channels", "the VAE's latents");
  require(model.denoiser.text_channels() == context_channels, "cross_attention_dim",
          "the text encoders' width");
  const int64_t pooled_channels = towers.back().spec().pooled_channels;
  ConditioningShapes& declared = model.denoiser.conditioning;
  // The UNet's configuration gives only the sum of these two, and the refiner has one size fewer.
  if (is_refiner && declared.contains(kSizeIds)) {
    declared[kSizeIds].sizes[0] -= 1;
    declared[kPooledText].sizes[0] += unet.Size("addition_time_embed_dim", 0);
  }
  require(declared.contains(kPooledText)
              ? declared.at(kPooledText).sizes[0] == pooled_channels && pooled_channels > 0
              : pooled_channels == 0,
          "projection_class_embeddings_input_dim", "the pooled text");
  for (const char* component : {"unet", "vae"})
    model.parts[component] = {source.OpenWeights(component)};
  ReadPromptsWithClip(model, towers, zeros_for_no_text);
  EmbedGuidance(model);
  return model;
}

}  // namespace tessera::models
