#include "worker/models/ip_adapter/clip_vision.h"

#include <absl/strings/str_cat.h>

namespace tessera::models {

ClipVisionEncoder::Spec ClipVisionEncoder::Spec::Read(const Config& config, bool is_pooled) {
  constexpr int64_t kMaxImageSide = 1024;
  // The folder of a whole CLIP has both towers, and the projection's width beside them.
  const bool is_whole = config.Choice("model_type", {"clip_vision_model", "clip"}) == "clip";
  const Config vision = is_whole ? config.Child("vision_config") : config;
  vision.RequireIfPresent({{"num_channels", "3"}});
  const bool quick = vision.Choice("hidden_act", {"quick_gelu", "gelu"}) == "quick_gelu";
  const Spec spec = {
      .layer = {.channels = vision.Size("hidden_size", 768),
                .hidden_channels = vision.Size("intermediate_size", 3072),
                .heads = vision.Size("num_attention_heads", 12),
                .epsilon = vision.Get("layer_norm_eps", 1e-5),
                .activation = quick ? nn::Activation::kQuickGelu : nn::Activation::kGelu},
      .layers = vision.Size("num_hidden_layers", 12),
      .image_side = vision.Size("image_size", 224),
      .patch_side = vision.Size("patch_size", 32),
      .pooled_channels = is_pooled ? config.Size("projection_dim", 512) : 0};
  if (spec.layer.channels % spec.layer.heads != 0)
    vision.Refuse("num_attention_heads", "must divide hidden_size");
  if (spec.image_side > kMaxImageSide)
    vision.Refuse("image_size", absl::StrCat("must be at most ", kMaxImageSide));
  if (spec.image_side % spec.patch_side != 0) vision.Refuse("patch_size", "must divide image_size");
  return spec;
}

ClipVisionEncoder::ClipVisionEncoder(const LayerFactory& factory, const Weights& weights,
                                     const Spec& spec)
    : spec_(spec) {
  const Weights model = weights.Scope("vision_model");
  const int64_t channels = spec.layer.channels;
  const nn::LayerNorm::Spec norm = {channels, spec.layer.epsilon};
  patch_embedding_ = model
                         .Get("embeddings.patch_embedding.weight",
                              {channels, kRgbChannels, spec.patch_side, spec.patch_side})
                         .flatten(1);
  class_embedding_ = model.Get("embeddings.class_embedding", {channels});
  position_embedding_ =
      model.Get("embeddings.position_embedding.weight", {spec.tokens(), channels});
  first_norm_ = factory.MakeLayerNorm(model.Scope("pre_layrnorm"), norm);  // So it is spelled.
  const bool is_pooled = spec.pooled_channels > 0;
  for (int64_t i = 0; i < spec.layers - (is_pooled ? 0 : 1); ++i)
    layers_.emplace_back(factory, model.Scope("encoder.layers", i), spec.layer);
  if (!is_pooled) return;
  final_norm_ = factory.MakeLayerNorm(model.Scope("post_layernorm"), norm);
  projection_ = factory.MakeLinear(weights.Scope("visual_projection"),
                                   {.in = channels, .out = spec.pooled_channels, .bias = false});
}

at::Tensor ClipVisionEncoder::Normalise(const std::string& pixels) const {
  const at::Tensor bytes =
      at::from_blob(const_cast<char*>(pixels.data()), {std::ssize(pixels)}, at::kByte)
          .view({spec_.image_side, spec_.image_side, kRgbChannels});
  const at::Tensor mean = at::tensor({0.48145466F, 0.4578275F, 0.40821073F});
  const at::Tensor deviation = at::tensor({0.26862954F, 0.26130258F, 0.27577711F});
  return (bytes.to(at::kFloat) / 255 - mean) / deviation;
}

at::Tensor ClipVisionEncoder::Forward(const at::Tensor& image) const {
  const int64_t grid = spec_.grid_side();
  const at::Tensor patches =
      image.view({grid, spec_.patch_side, grid, spec_.patch_side, kRgbChannels})
          .permute({0, 2, 4, 1, 3})
          .reshape({grid * grid, -1})
          .to(patch_embedding_.scalar_type());
  const at::Tensor embedded = at::linear(
      kernels::Upload(patches.contiguous(), patch_embedding_.device()), patch_embedding_);
  at::Tensor h = at::cat({class_embedding_.unsqueeze(0), embedded}) + position_embedding_;
  h = first_norm_->Forward(h.unsqueeze(0));
  Step step;
  for (const ClipLayer& layer : layers_) h = layer.Forward(h, step);
  return projection_ ? projection_->Forward(final_norm_->Forward(h.narrow(1, 0, 1)), step) : h;
}

}  // namespace tessera::models
