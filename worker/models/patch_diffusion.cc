#include "worker/models/patch_diffusion.h"

#include <absl/strings/str_cat.h>

#include "worker/models/vae/latent_scale.h"

namespace tessera::models {

DiffusionModel OpenPatchDiffusion(const weights::ModelSource& source,
                                  nn::Network (*describe)(const weights::Config&)) {
  constexpr int64_t kLatentSide = 128;  // Of a default image, in each of these pipelines.
  const weights::Config transformer = source.ReadConfig("transformer");
  DiffusionModel model = {.scheduler = source.ReadConfig("scheduler"),
                          .denoiser = describe(transformer),
                          .autoencoder = DescribeVae(source.ReadConfig("vae")),
                          .sampling = {.matches_flow = true},
                          .denoiser_component = "transformer",
                          .lora_components = {"transformer"},
                          .prediction = "flow matching"};
  model.prefers_bf16 = true;
  const ValueShape latent = model.autoencoder.latent();
  const int64_t side = model.denoiser.patch_size;
  if (model.denoiser.input.channels != side * side * latent.channels) {
    transformer.Refuse("in_channels",
                       absl::StrCat("does not fit the VAE's latents, which have ", latent.channels,
                                    " channels: use a VAE of this model's family, with ",
                                    model.denoiser.input.channels / (side * side)));
  }
  model.size_multiple = side << latent.level;
  model.defaults.size = Extent::Square(kLatentSide << latent.level);
  for (const char* component : {"transformer", "vae"})
    model.parts[component] = {source.OpenWeights(component)};
  DiffusionModel::Part& vae = model.parts.at("vae");
  const nn::Weights checked(vae.weights, at::kMeta);
  const LatentScale on_meta(model.autoencoder, checked);
  vae.shapes = checked.shapes_read();
  return model;
}

}  // namespace tessera::models
