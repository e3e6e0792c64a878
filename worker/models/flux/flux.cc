#include "worker/models/flux/flux.h"

#include <utility>

#include "worker/models/flux/flux_transformer.h"
#include "worker/models/flux/single_file.h"
#include "worker/models/layers/axial_rope.h"
#include "worker/models/patch_diffusion.h"
#include "worker/models/text_encoders/t5_encoder.h"
#include "worker/models/text_tower.h"
#include "worker/models/tokenizers/t5_tokenizer.h"

namespace tessera::models {
namespace {

class FluxPromptEncoder final : public PromptEncoder {
 public:
  struct Spec {
    std::shared_ptr<const T5Tokenizer> tokenizer;
    T5Encoder::Spec t5;
    int64_t token_side = 0;
    bool embeds_guidance = false;
  };

  FluxPromptEncoder(TextTower clip, const LayerFactory& factory, const Weights& t5, Spec spec)
      : spec_(std::move(spec)), clip_(std::move(clip)), t5_(factory, t5, spec_.t5) {}

  nn::Conditioning EncodeText(const std::optional<std::string>& text,
                              const TextOptions& options) const override {
    const std::string prompt = text.value_or("");
    std::vector<int64_t> ids = spec_.tokenizer->Encode(prompt, kFluxTextTokens).ids;
    // T5 and the transformer both attend to the padding.
    ids.resize(kFluxTextTokens, spec_.tokenizer->pad_token());
    Step step;
    return {{kTextConditioning, t5_.Forward(ids, kFluxTextTokens, step)},
            {kFluxPooledText, clip_.Encode(prompt, options).pooled}};
  }

  nn::Conditioning Complete(const nn::Conditioning& encoded,
                            const Options& options) const override {
    const at::Device device = encoded.at(kTextConditioning).device();
    nn::Conditioning conditioning = encoded;
    conditioning[kTokenGrids] =
        TokenGridsTensor({{.columns = GridOf(options.size, spec_.token_side).width}}, 1, device);
    if (spec_.embeds_guidance) {
      conditioning[kFluxGuidance] =
          kernels::Upload(at::full({1, 1}, options.request->guidance(), at::kFloat), device);
    }
    return conditioning;
  }

  // CLIP reads less, but gives only a summary.
  TokenCount CountTokens(const std::string& text, const TextOptions& /*options*/) const override {
    return {spec_.tokenizer->Count(text), kFluxTextTokens - 1};
  }

 private:
  Spec spec_;
  TextTower clip_;
  T5Encoder t5_;
};

DiffusionModel OpenFlux(const weights::ModelSource& source) {
  DiffusionModel model = OpenPatchDiffusion(source, DescribeFluxTransformer);
  model.original_naming = FluxOriginalNaming;
  const ConditioningShapes& declared = model.denoiser.conditioning;
  const Config transformer = source.ReadConfig("transformer");

  const TextTower clip(source, "", ClipTextEncoder::Use::kPooled);
  if (clip.spec().channels != declared.at(kFluxPooledText).sizes[0])
    transformer.Refuse("pooled_projection_dim", "does not fit CLIP's width");
  model.parts[clip.component()] = clip.part();
  model.lora_components.insert(clip.component());

  const Config t5 = source.ReadConfig("text_encoder_2");
  const FluxPromptEncoder::Spec spec = {
      .tokenizer = std::make_shared<T5Tokenizer>(source.TokenizerFolder("tokenizer_2")),
      .t5 = T5Encoder::Spec::Read(t5),
      .token_side = model.size_multiple,
      .embeds_guidance = declared.contains(kFluxGuidance)};
  CheckVocabulary(t5, spec.t5.vocabulary, spec.tokenizer->largest_id());
  if (spec.t5.channels != model.denoiser.text_channels())
    transformer.Refuse("joint_attention_dim", "does not fit T5's width");
  const CheckpointPtr weights = source.OpenWeights("text_encoder_2");
  const Weights checked(weights, at::kMeta);
  const T5Encoder on_meta(LayerFactory(), checked, spec.t5);
  model.parts["text_encoder_2"] = {weights, checked.shapes_read()};
  model.load_prompt_encoder = [=](const at::TensorOptions& options, const LayerFactory& factory) {
    return std::make_unique<FluxPromptEncoder>(clip.Loaded(options, factory), factory,
                                               Weights(weights, options), spec);
  };

  model.guidance = {.cfg_above = std::nullopt, .is_ignored = !spec.embeds_guidance};
  // schnell is the one without an embedding.
  model.defaults = {.size = model.defaults.size,
                    .steps = spec.embeds_guidance ? 28 : 4,
                    .guidance = spec.embeds_guidance ? 3.5 : 0,
                    .strength = 0.6,
                    .inpaint_strength = 0.6};
  return model;
}

}  // namespace

Family FluxFamily() {
  return {{"FluxPipeline", "FluxImg2ImgPipeline", "FluxInpaintPipeline"}, OpenFlux, OpenFluxFile};
}

}  // namespace tessera::models
