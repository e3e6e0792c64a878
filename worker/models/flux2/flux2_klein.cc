#include "worker/models/flux2/flux2_klein.h"

#include <cmath>
#include <utility>

#include "worker/models/flux2/flux2_transformer.h"
#include "worker/models/flux2/single_file.h"
#include "worker/models/layers/axial_rope.h"
#include "worker/models/patch_diffusion.h"
#include "worker/models/qwen_tower.h"

namespace tessera::models {
namespace {

// Black Forest Labs' fit: a line over the tokens for 10 steps, and one for 200, which alone serves
// large images.
double EmpiricalMu(int64_t tokens, int64_t steps) {
  constexpr int64_t kLarge = 4300;
  const double few = 8.73809524e-05 * static_cast<double>(tokens) + 1.89833333;
  const double many = 0.00016927 * static_cast<double>(tokens) + 0.45666666;
  return tokens > kLarge ? many : std::lerp(few, many, static_cast<double>(steps - 10) / 190);
}

class KleinPromptEncoder final : public PromptEncoder {
 public:
  KleinPromptEncoder(QwenTower qwen, int64_t token_side)
      : qwen_(std::move(qwen)), token_side_(token_side) {}

  nn::Conditioning EncodeText(const std::optional<std::string>& text,
                              const TextOptions& /*options*/) const override {
    return {{kTextConditioning, qwen_.Encode(Tokenize(text.value_or("")).ids, kFlux2TextTokens)}};
  }

  nn::Conditioning Complete(const nn::Conditioning& encoded,
                            const Options& options) const override {
    constexpr int64_t kTimeBetweenImages = 10;
    std::vector<Extent> images = {options.size};
    images.insert(images.end(), options.references.begin(), options.references.end());
    std::vector<TokenGrid> grids;
    int64_t first = 0;
    for (const Extent size : images) {
      const Extent grid = GridOf(size, token_side_);
      grids.push_back({first, grid.width, kTimeBetweenImages * std::ssize(grids)});
      first += grid.pixels();
    }
    const at::Tensor& text = encoded.at(kTextConditioning);
    return {{kTextConditioning, text},
            {kTokenGrids, TokenGridsTensor(grids, 1 + kFlux2References, text.device())}};
  }

  TokenCount CountTokens(const std::string& text, const TextOptions& /*options*/) const override {
    return qwen_.CountTokens(text, /*thinking=*/false, kFlux2TextTokens);
  }

 private:
  QwenTokenizer::Encoded Tokenize(const std::string& text) const {
    return qwen_.tokenizer()->EncodeChat(text, /*thinking=*/false, kFlux2TextTokens);
  }

  QwenTower qwen_;
  int64_t token_side_;
};

DiffusionModel OpenFlux2Klein(const weights::ModelSource& source) {
  DiffusionModel model = OpenPatchDiffusion(source, DescribeFlux2Transformer);
  model.original_naming = Flux2OriginalNaming;
  if (!model.autoencoder.batch_norm_epsilon)
    source.ReadConfig("vae").Refuse("_class_name", "must be AutoencoderKLFlux2 for this model");
  const QwenTower qwen(source, {9, 18, 27}, "joint_attention_dim", model);
  model.load_prompt_encoder = [qwen, side = model.size_multiple](const at::TensorOptions& options,
                                                                 const nn::LayerFactory& factory) {
    return std::make_unique<KleinPromptEncoder>(qwen.Loaded(options, factory), side);
  };
  model.sampling.draws_packed_noise = true;
  model.sampling.mu = EmpiricalMu;
  model.max_references = kFlux2References;
  const bool is_distilled = source.Index().Get("is_distilled", false);
  if (is_distilled) model.guidance = {.cfg_above = std::nullopt, .is_ignored = true};
  model.defaults = {.size = model.defaults.size,
                    .steps = is_distilled ? 4 : 50,
                    .guidance = is_distilled ? 1.0 : 4.0};
  return model;
}

}  // namespace

Family Flux2KleinFamily() { return {{"Flux2KleinPipeline"}, OpenFlux2Klein, OpenFlux2File}; }

}  // namespace tessera::models
