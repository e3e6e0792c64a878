#include "worker/models/sdxl.h"

#include <algorithm>
#include <utility>

#include <absl/strings/str_cat.h>

#include "worker/models/clip_text.h"
#include "worker/models/clip_tokenizer.h"
#include "worker/models/unet.h"

namespace tessera::models {
namespace {

// One of the two tokenizers with its encoder, not yet loaded.
struct TextTower {
  std::shared_ptr<const ClipTokenizer> tokenizer;
  ClipTextEncoder::Spec spec;
  CheckpointPtr checkpoint;
};

TextTower OpenTextTower(const ModelFolder& folder, const std::string& suffix, bool pooled) {
  const Config config = folder.ReadConfig("text_encoder" + suffix);
  TextTower tower = {std::make_shared<ClipTokenizer>(folder.path / ("tokenizer" + suffix)),
                     ClipTextEncoder::Spec::Read(config, pooled),
                     folder.OpenWeights("text_encoder" + suffix, "model")};
  if (tower.tokenizer->largest_id() >= tower.spec.vocabulary) {
    config.Refuse("vocab_size", absl::StrCat("is too small for its tokenizer, whose ids reach ",
                                             tower.tokenizer->largest_id()));
  }
  if (tower.tokenizer->length() > tower.spec.positions) {
    config.Refuse("max_position_embeddings",
                  absl::StrCat("is below its tokenizer's length, ", tower.tokenizer->length()));
  }
  return tower;
}

class LoadedTower {
 public:
  LoadedTower(const TextTower& tower, const Weights& weights)
      : tokenizer_(tower.tokenizer),
        encoder_(LayerFactory(), weights, tower.spec),
        parameters_(weights.parameters_read()) {}

  ClipTextEncoder::Output Encode(const std::string& text) const {
    const ClipTokenizer::Tokens tokens = tokenizer_->Encode(text);
    return encoder_.Forward(tokens.ids, tokens.end_position);
  }
  int64_t CountCutTokens(const std::string& text) const { return tokenizer_->Encode(text).cut; }
  int64_t parameters() const { return parameters_; }

 private:
  std::shared_ptr<const ClipTokenizer> tokenizer_;
  ClipTextEncoder encoder_;
  int64_t parameters_;
};

class SdxlPromptEncoder final : public PromptEncoder {
 public:
  SdxlPromptEncoder(const TextTower& first, const TextTower& second, bool zeros_for_no_text,
                    const at::TensorOptions& options)
      : first_(first, Weights(first.checkpoint, options)),
        second_(second, Weights(second.checkpoint, options)) {
    if (!zeros_for_no_text) return;
    const int64_t channels = first.spec.channels + second.spec.channels;
    no_text_ = {at::zeros({1, first.tokenizer->length(), channels}, options),
                at::zeros({1, second.spec.pooled_channels}, options)};
  }

  nn::Conditioning Encode(const std::optional<std::string>& text, Extent picture) const override {
    const auto [context, pooled] =
        !text && no_text_.pooled.defined() ? no_text_ : EncodeText(text.value_or(""));
    // The picture is presented as uncropped, and as having had this size from the start.
    const at::Tensor sizes = at::tensor(
        at::IntArrayRef{picture.height, picture.width, 0, 0, picture.height, picture.width});
    const at::Tensor uploaded = kernels::Upload(sizes.to(at::kFloat).unsqueeze(0), pooled.device());
    return {context, at::cat({pooled.to(at::kFloat), uploaded}, 1)};
  }

  int64_t CountCutTokens(const std::string& text) const override {
    return std::max(first_.CountCutTokens(text), second_.CountCutTokens(text));
  }

  int64_t parameters() const override { return first_.parameters() + second_.parameters(); }

 private:
  ClipTextEncoder::Output EncodeText(const std::string& text) const {
    const ClipTextEncoder::Output second = second_.Encode(text);
    return {at::cat({first_.Encode(text).penultimate, second.penultimate}, -1), second.pooled};
  }

  LoadedTower first_, second_;
  ClipTextEncoder::Output no_text_;  // Undefined if no text is encoded as the empty text.
};

}  // namespace

ImageModel OpenSdxl(const ModelFolder& folder, const Config& index) {
  const TextTower first = OpenTextTower(folder, "", /*pooled=*/false);
  const TextTower second = OpenTextTower(folder, "_2", /*pooled=*/true);
  const bool zeros_for_no_text = index.Get("force_zeros_for_empty_prompt", true);
  const Config unet = folder.ReadConfig("unet");
  ImageModel model = {
      .pipeline = "StableDiffusionXLPipeline",
      .scheduler = Config::Read(folder.path / "scheduler" / "scheduler_config.json"),
      .denoiser = DescribeUnet(unet, first.tokenizer->length()),
      .denoiser_weights = folder.OpenWeights("unet", "diffusion_pytorch_model"),
      .decoder = DescribeVaeDecoder(folder.ReadConfig("vae")),
      .decoder_weights = folder.OpenWeights("vae", "diffusion_pytorch_model"),
      .load_prompt_encoder =
          [=](const at::TensorOptions& options) {
            return std::make_unique<SdxlPromptEncoder>(first, second, zeros_for_no_text, options);
          },
      // As in diffusers.
      .default_steps = 50,
      .default_guidance = 5};
  const ValueShape latent = model.decoder.network.input;
  model.default_side = unet.Size("sample_size", 128) << latent.level;

  const auto require = [&](bool fits, const std::string& key, const std::string& other_part) {
    if (!fits) unet.Refuse(key, "does not fit " + other_part);
  };
  require(model.denoiser.input.channels == latent.channels, "in_channels", "the VAE's latents");
  require(model.denoiser.output().channels == latent.channels, "out_channels", "the VAE's latents");
  require(model.denoiser.context_channels == first.spec.channels + second.spec.channels &&
              first.tokenizer->length() == second.tokenizer->length(),
          "cross_attention_dim", "the two text encoders side by side");
  require(model.denoiser.vector_size == second.spec.pooled_channels + kSizeConditions,
          "projection_class_embeddings_input_dim", "the second text encoder's projection_dim");
  return model;
}

}  // namespace tessera::models
