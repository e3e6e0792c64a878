#include "worker/models/sd/clip_prompts.h"

#include <algorithm>

#include "worker/models/unet/time_embedder.h"

namespace tessera::models {
namespace {

class ClipPromptEncoder final : public PromptEncoder {
 public:
  ClipPromptEncoder(const std::vector<TextTower>& towers, bool zeros_for_no_text,
                    const at::TensorOptions& options, const LayerFactory& factory) {
    int64_t channels = 0;
    for (const TextTower& tower : towers) {
      towers_.push_back(tower.Loaded(options, factory));
      channels += tower.spec().channels;
    }
    if (!zeros_for_no_text) return;
    no_text_ = {{kTextConditioning, at::zeros({1, towers[0].tokens(), channels}, options)},
                {kPooledText, at::zeros({1, towers.back().spec().pooled_channels}, options)}};
  }

  nn::Conditioning EncodeText(const std::optional<std::string>& text,
                              const TextOptions& options) const override {
    if (!text && !no_text_.empty()) return no_text_;
    nn::Conditioning encoded;
    nn::Tensors hidden;
    for (const TextTower& tower : towers_) {
      const ClipTextEncoder::Output output = tower.Encode(text.value_or(""), options);
      hidden.push_back(output.hidden);
      if (tower.spec().pooled_channels > 0) encoded[kPooledText] = output.pooled;
    }
    encoded[kTextConditioning] = hidden.size() == 1 ? hidden[0] : at::cat(hidden, -1);
    return encoded;
  }

  int64_t CountCutTokens(const std::string& text, const Options& options) const override {
    int64_t cut = 0;
    for (const TextTower& tower : towers_)
      cut = std::max(cut, tower.CountCutTokens(text, options.ForText()));
    return cut;
  }

 private:
  std::vector<TextTower> towers_;
  nn::Conditioning no_text_;  // Empty if no text is encoded as the empty text.
};

}  // namespace

void ReadPromptsWithClip(DiffusionModel& model, const std::vector<TextTower>& towers,
                         bool zeros_for_no_text) {
  model.load_prompt_encoder = [=](const at::TensorOptions& options, const LayerFactory& factory) {
    return std::make_unique<ClipPromptEncoder>(towers, zeros_for_no_text, options, factory);
  };
}

}  // namespace tessera::models
