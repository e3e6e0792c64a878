#include "worker/models/ddpm/ddpm.h"

#include "worker/models/layers/blocks.h"
#include "worker/models/unet/unet.h"

namespace tessera::models {
namespace {

// The decoder of a model whose latents are its pixels.
class Unchanged final : public nn::UnarySegment {
 public:
  at::Tensor Apply(const at::Tensor& x, Step& step) const override { return step.OwnPart(x); }
};

class NoTextEncoder final : public PromptEncoder {
 public:
  nn::Conditioning EncodeText(const std::optional<std::string>& /*text*/,
                              const TextOptions& /*options*/) const override {
    return {};
  }
  TokenCount CountTokens(const std::string& /*text*/,
                         const TextOptions& /*options*/) const override {
    return {};
  }
};

DiffusionModel OpenDdpm(const weights::ModelSource& source) {
  const Config unet = source.ReadConfig("unet");
  unet.RequireIfPresent({{"in_channels", "3"}, {"out_channels", "3"}});
  DiffusionModel model = {
      .scheduler = source.ReadConfig("scheduler"),
      .denoiser = DescribeUnet(unet, /*text_tokens=*/0),
      .load_prompt_encoder = [](auto&&...) { return std::make_unique<NoTextEncoder>(); },
      .defaults = {.size = Extent::Square(unet.Size("sample_size", 0)), .steps = 1000},
      .guidance = {.cfg_above = std::nullopt},
      .denoiser_component = "unet",
      .lora_components = {"unet"},
      .parts = {{"unet", {source.OpenWeights("unet")}}}};
  // This UNet doubles an image on the way up, and so must halve it evenly on the way down.
  model.size_multiple = int64_t{1} << model.denoiser.deepest_level();
  nn::Network& decoder = model.autoencoder.decoder;
  decoder.input = {kRgbChannels};
  decoder.Add("pixels", decoder.input, [](auto&&...) { return std::make_unique<Unchanged>(); });
  return model;
}

}  // namespace

Family DdpmFamily() { return {{"DDPMPipeline"}, OpenDdpm}; }

}  // namespace tessera::models
