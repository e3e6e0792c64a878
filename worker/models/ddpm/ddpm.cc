#include "worker/models/families.h"
#include "worker/models/layers/blocks.h"
#include "worker/models/unet/unet.h"

namespace tessera::models {
namespace {

// The decoder of a model whose latents are its pixels.
class Unchanged final : public nn::Segment {
 public:
  at::Tensor Forward(const at::Tensor& x, const at::Tensor& /*skip*/, Step& step) const override {
    return step.OwnPart(x);
  }
};

class NoTextEncoder final : public PromptEncoder {
 public:
  explicit NoTextEncoder(const at::TensorOptions& options)
      : nothing_({at::empty({1, 0, 0}, options), at::empty({1, 0}, options.dtype(at::kFloat))}) {}

  nn::Conditioning Encode(const std::optional<std::string>& /*text*/,
                          const Options& /*options*/) const override {
    return nothing_;
  }
  int64_t CountCutTokens(const std::string& /*text*/, const Options& /*options*/) const override {
    return 0;
  }

 private:
  nn::Conditioning nothing_;
};

}  // namespace

DiffusionModel OpenDdpm(const weights::ModelSource& source) {
  const Config unet = source.ReadConfig("unet");
  unet.RequireIfPresent({{"in_channels", "3"}, {"out_channels", "3"}});
  DiffusionModel model = {
      .scheduler = source.ReadConfig("scheduler"),
      .denoiser = DescribeUnet(unet, /*context_tokens=*/0),
      .load_prompt_encoder =
          [](const at::TensorOptions& options) { return std::make_unique<NoTextEncoder>(options); },
      .defaults = {.size = Extent::Square(unet.Size("sample_size", 0)), .steps = 1000},
      .parts = {{"unet", {source.OpenWeights("unet")}}}};
  // This UNet doubles an image on the way up, and so must halve it evenly on the way down.
  model.size_multiple = int64_t{1} << model.denoiser.deepest_level();
  nn::Network& decoder = model.autoencoder.decoder;
  decoder.input = {kRgbChannels};
  decoder.Add({.name = "pixels", .output = decoder.input},
              [](auto&&...) { return std::make_unique<Unchanged>(); });
  return model;
}

}  // namespace tessera::models
