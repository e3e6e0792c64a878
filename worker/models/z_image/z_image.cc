#include "worker/models/z_image/z_image.h"

#include <utility>

#include "worker/models/patch_diffusion.h"
#include "worker/models/qwen_tower.h"
#include "worker/models/z_image/single_file.h"
#include "worker/models/z_image/z_image_transformer.h"

namespace tessera::models {
namespace {

QwenTokenizer::Encoded ZImageTokens(const QwenTokenizer& tokenizer,
                                    const std::optional<std::string>& text) {
  return tokenizer.EncodeChat(text.value_or(""), /*thinking=*/true, kZImageTextTokens);
}

class ZImagePromptEncoder final : public PromptEncoder {
 public:
  ZImagePromptEncoder(QwenTower qwen, int64_t token_side)
      : qwen_(std::move(qwen)), token_side_(token_side) {}

  nn::Conditioning EncodeText(const std::optional<std::string>& text,
                              const TextOptions& /*options*/) const override {
    const std::vector<int64_t> ids = ZImageTokens(*qwen_.tokenizer(), text).ids;
    return {{kTextConditioning, qwen_.Encode(ids, std::ssize(ids))}};
  }

  nn::Conditioning Complete(const nn::Conditioning& encoded,
                            const Options& options) const override {
    return ZImageConditioning(encoded.at(kTextConditioning), GridOf(options.size, token_side_));
  }

  TokenCount CountTokens(const std::string& text, const TextOptions& /*options*/) const override {
    return qwen_.CountTokens(text, /*thinking=*/true, kZImageTextTokens);
  }

 private:
  QwenTower qwen_;
  int64_t token_side_;
};

DiffusionModel OpenZImage(const weights::ModelSource& source) {
  DiffusionModel model = OpenPatchDiffusion(source, DescribeZImageTransformer);
  model.original_naming = ZImageOriginalNaming;
  const QwenTower qwen(source, {-2}, "cap_feat_dim", model);
  model.load_prompt_encoder = [qwen, side = model.size_multiple](const at::TensorOptions& options,
                                                                 const nn::LayerFactory& factory) {
    return std::make_unique<ZImagePromptEncoder>(qwen.Loaded(options, factory), side);
  };
  model.conditioning_shapes = [tokenizer = qwen.tokenizer(),
                               channels = model.denoiser.text_channels()](
                                  const std::optional<std::string>& text, const auto& /*options*/) {
    return ZImageShapes(std::ssize(ZImageTokens(*tokenizer, text).ids), channels);
  };
  model.sampling.patch_order = Sampling::PatchOrder::kChannelLast;
  model.guidance = {.cfg_above = 0, .weight_offset = 1};
  // Nothing else in the published folders tells the two apart: Z-Image shifts by 6.
  constexpr double kTurboShift = 3;
  const bool is_turbo = model.scheduler.Get("shift", 1.0) == kTurboShift;
  model.defaults = {.size = model.defaults.size,
                    .steps = is_turbo ? 8 : 50,
                    .guidance = is_turbo ? 0.0 : 5.0,
                    .strength = 0.6};
  return model;
}

}  // namespace

Family ZImageFamily() {
  return {{"ZImagePipeline", "ZImageImg2ImgPipeline", "ZImageInpaintPipeline"},
          OpenZImage,
          OpenZImageFile};
}

}  // namespace tessera::models
