#include "worker/models/sd/clip_prompts.h"

#include <algorithm>

#include "worker/models/sd/clip_chunks.h"
#include "worker/models/unet/time_embedder.h"

namespace tessera::models {
namespace {

// Each token's state is multiplied by its weight, and then all are scaled back to their old mean.
ClipTextEncoder::Output EncodeChunk(const TextTower& tower, const ClipChunker::Chunk& chunk,
                                    const PromptEncoder::TextOptions& options) {
  std::vector<int64_t> ids;
  std::vector<float> weights(tower.tokens(), 1);
  ClipTextEncoder::LearnedVectors learned;
  for (const ClipChunker::Token& token : chunk) {
    ids.push_back(token.id);
    const int64_t position = std::ssize(ids);  // The start token comes before them.
    weights[position] = token.weight;
    if (token.vector.defined()) learned[position] = token.vector;
  }
  ClipTextEncoder::Output output = tower.Encode(tower.tokenizer()->Frame(ids), learned, options);
  if (std::ranges::count(weights, 1.0F) == tower.tokens()) return output;
  const at::Tensor plain = output.hidden.to(at::kFloat);
  const at::Tensor weighted =
      plain * kernels::Upload(at::tensor(weights), plain.device()).view({1, -1, 1});
  const at::Tensor restoring = (plain.mean() / weighted.mean()).nan_to_num(1, 1, 1);
  output.hidden = (weighted * restoring).to(output.hidden.scalar_type());
  return output;
}

// The pooled text is the first chunk's.
ClipTextEncoder::Output EncodeChunks(const TextTower& tower,
                                     const std::vector<ClipChunker::Chunk>& chunks,
                                     const PromptEncoder::TextOptions& options) {
  nn::Tensors hidden;
  at::Tensor pooled;
  for (const ClipChunker::Chunk& chunk : chunks) {
    const ClipTextEncoder::Output output = EncodeChunk(tower, chunk, options);
    if (hidden.empty()) pooled = output.pooled;
    hidden.push_back(output.hidden);
  }
  return {at::cat(hidden, 1), pooled};
}

class ClipPromptEncoder final : public PromptEncoder {
 public:
  ClipPromptEncoder(const std::vector<TextTower>& towers, bool zeros_for_no_text,
                    const at::TensorOptions& options, const LayerFactory& factory)
      : chunker_(towers), zeros_for_no_text_(zeros_for_no_text) {
    int64_t channels = 0;
    for (const TextTower& tower : towers) {
      towers_.push_back(tower.Loaded(options, factory));
      channels += tower.spec().channels;
    }
    const int64_t pooled_channels = towers.back().spec().pooled_channels;
    if (pooled_channels == 0) return;
    zeros_ = {{kTextConditioning, at::zeros({1, towers[0].tokens(), channels}, options)},
              {kPooledText, at::zeros({1, pooled_channels}, options)}};
  }

  nn::Conditioning EncodeText(const std::optional<std::string>& text,
                              const TextOptions& options) const override {
    // A web UI does so whatever the model's configuration says.
    if (!text && !zeros_.empty() && (zeros_for_no_text_ || options.is_webui)) return zeros_;
    const std::string prompt = text.value_or("");
    const ClipChunker::Chunked chunked =
        options.is_webui ? chunker_.Split(prompt, options) : ClipChunker::Chunked();
    nn::Conditioning encoded;
    nn::Tensors hidden;
    for (size_t i = 0; i < towers_.size(); ++i) {
      const TextTower& tower = towers_[i];
      const ClipTextEncoder::Output output = options.is_webui
                                                 ? EncodeChunks(tower, chunked.chunks[i], options)
                                                 : tower.Encode(prompt, options);
      hidden.push_back(output.hidden);
      if (tower.spec().pooled_channels > 0) encoded[kPooledText] = output.pooled;
    }
    encoded[kTextConditioning] = hidden.size() == 1 ? hidden[0] : at::cat(hidden, -1);
    return encoded;
  }

  TokenCount CountTokens(const std::string& text, const TextOptions& options) const override {
    if (options.is_webui) return chunker_.Split(text, options).count;
    TokenCount count = {.capacity = towers_[0].tokens() - 2};
    for (const TextTower& tower : towers_)
      count.tokens = std::max<int64_t>(count.tokens, std::ssize(tower.Tokenize(text, options)));
    return count;
  }

 private:
  std::vector<TextTower> towers_;
  ClipChunker chunker_;
  bool zeros_for_no_text_;
  nn::Conditioning zeros_;  // Only for SDXL.
};

}  // namespace

void ReadPromptsWithClip(DiffusionModel& model, const std::vector<TextTower>& towers,
                         bool zeros_for_no_text) {
  model.load_prompt_encoder = [=](const at::TensorOptions& options, const LayerFactory& factory) {
    return std::make_unique<ClipPromptEncoder>(towers, zeros_for_no_text, options, factory);
  };
  model.takes_embeddings = true;
  model.conditioning_shapes = [chunker = ClipChunker(towers),
                               one_chunk = model.denoiser.conditioning.at(kTextConditioning)](
                                  const std::optional<std::string>& text,
                                  const PromptEncoder::Options& options) {
    const PromptEncoder::TextOptions reading = options.ForText();
    TensorShape shape = one_chunk;
    if (text && reading.is_webui)
      shape.sizes[0] *= std::ssize(chunker.Split(*text, reading).chunks[0]);
    return ConditioningShapes{{kTextConditioning, shape}};
  };
}

}  // namespace tessera::models
