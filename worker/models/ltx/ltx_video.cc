#include "worker/models/ltx/ltx_video.h"

#include <utility>

#include "worker/models/layers/blocks.h"
#include "worker/models/ltx/ltx_transformer.h"
#include "worker/models/ltx/ltx_vae.h"
#include "worker/models/text_encoders/t5_encoder.h"
#include "worker/models/tokenizers/t5_tokenizer.h"

namespace tessera::models {
namespace {

class LtxPromptEncoder final : public PromptEncoder {
 public:
  LtxPromptEncoder(std::shared_ptr<const T5Tokenizer> tokenizer, const nn::LayerFactory& factory,
                   const nn::Weights& weights, const T5Encoder::Spec& spec,
                   const ValueShape& latent)
      : tokenizer_(std::move(tokenizer)), encoder_(factory, weights, spec), latent_(latent) {}

  nn::Conditioning EncodeText(const std::optional<std::string>& text,
                              const TextOptions& /*options*/) const override {
    std::vector<int64_t> ids = tokenizer_->Encode(text.value_or(""), kLtxTextTokens).ids;
    const int64_t tokens = std::ssize(ids);
    // As in diffusers, the encoder reads the padding, and only the transformer leaves it out.
    ids.resize(kLtxTextTokens, tokenizer_->pad_token());
    nn::Step step;
    return {{kTextConditioning, encoder_.Forward(ids, kLtxTextTokens, step)},
            {"tokens", at::tensor(tokens)}};
  }

  nn::Conditioning Complete(const nn::Conditioning& encoded,
                            const Options& options) const override {
    return LtxConditioning(encoded.at(kTextConditioning), encoded.at("tokens").item<int64_t>(),
                           options.size, latent_, options.request->frame_rate());
  }

  TokenCount CountTokens(const std::string& text, const TextOptions& /*options*/) const override {
    return {tokenizer_->Count(text), kLtxTextTokens - 1};
  }

 private:
  std::shared_ptr<const T5Tokenizer> tokenizer_;
  T5Encoder encoder_;
  ValueShape latent_;
};

DiffusionModel OpenLtxVideo(const weights::ModelSource& source) {
  const weights::Config transformer = source.ReadConfig("transformer");
  DiffusionModel model = {
      .scheduler = source.ReadConfig("scheduler"),
      .denoiser = DescribeLtxTransformer(transformer),
      .autoencoder = DescribeLtxVae(source.ReadConfig("vae")),
      .defaults = {.size = {512, 704}, .steps = 50, .guidance = 3, .frames = 161, .frame_rate = 25},
      .denoiser_component = "transformer",
      .lora_components = {"transformer"},
      .prediction = "flow matching"};
  const ValueShape latent = model.autoencoder.latent();
  model.size_multiple = int64_t{1} << latent.level;
  if (model.denoiser.input.channels != latent.channels)
    transformer.Refuse("in_channels", "does not fit the VAE's latents");

  const auto tokenizer = std::make_shared<const T5Tokenizer>(source.TokenizerFolder("tokenizer"));
  const weights::Config text = source.ReadConfig("text_encoder");
  const T5Encoder::Spec spec = T5Encoder::Spec::Read(text);
  CheckVocabulary(text, spec.vocabulary, tokenizer->largest_id());
  if (spec.channels != model.denoiser.text_channels())
    transformer.Refuse("caption_channels", "does not fit the text encoder's width");
  for (const char* component : {"text_encoder", "transformer", "vae"})
    model.parts[component] = {source.OpenWeights(component)};
  DiffusionModel::Part& part = model.parts.at("text_encoder");
  const nn::Weights checked(part.weights, at::kMeta);
  const T5Encoder on_meta(nn::LayerFactory(), checked, spec);
  part.shapes = checked.shapes_read();
  model.load_prompt_encoder = [=, weights = part.weights](const at::TensorOptions& options,
                                                          const nn::LayerFactory& factory) {
    return std::make_unique<LtxPromptEncoder>(tokenizer, factory, nn::Weights(weights, options),
                                              spec, latent);
  };
  return model;
}

}  // namespace

Family LtxVideoFamily() { return {{"LTXPipeline"}, OpenLtxVideo}; }

}  // namespace tessera::models
