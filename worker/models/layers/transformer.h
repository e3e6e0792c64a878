#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "worker/models/layers/blocks.h"

namespace tessera::models {

// The conditioning of a row with an IP-Adapter's image prompt: its tokens, [tokens, channels], and
// how much each counts, [tokens]. The network's embedder passes the second on to every step.
inline constexpr char kImagePrompt[] = "image_prompt";
inline constexpr char kImagePromptScales[] = "image_prompt_scales";

// Self-attention that reads Q, K and V where they lie, side by side.
at::Tensor Attend(const nn::Attention& attention, const at::Tensor& qkv, Step& step);

// Self-attention with its projections, those of Q, K and V in one product.
class SelfAttention {
 public:
  struct Spec {
    nn::Attention::Spec attention;
    bool qkv_bias = true;
    // The scopes of Q, K, V and the output.
    std::array<const char*, 4> names = {"to_q", "to_k", "to_v", "to_out.0"};
    // If set, Q and K are normalised across all heads and then rotated by any `rope`.
    std::optional<double> qk_norm_epsilon;
  };

  SelfAttention(const LayerFactory& factory, const Weights& weights, const Spec& spec);
  // rope: [batch, tokens, 1, channels / 2], as for kernels::Rotate.
  at::Tensor Forward(const nn::Activations& x, Step& step, const nn::Epilogue& epilogue,
                     const at::Tensor& rope = {}) const;
  nn::Precision InputPrecision(const Step& step) const { return qkv_->InputPrecision(step); }

 private:
  std::unique_ptr<nn::Linear> qkv_;
  std::unique_ptr<nn::RmsNorm> qk_norm_;
  std::unique_ptr<nn::Attention> attention_;
  std::unique_ptr<nn::Linear> out_;
};

// Attention to the text, plus a second one by the same queries to any image prompt. Its segment
// precomputes just their keys and values: the text's tokens, and then the image prompt's.
class CrossAttention {
 public:
  struct Spec {
    int64_t heads = 0;
    int64_t head_size = 0;
    int64_t context_channels = 0;
    bool qkv_bias = false;
    std::optional<double> qk_norm_epsilon;  // If set, Q and K are normalised across all heads.
    bool reads_image_prompts = false;

    int64_t width() const { return heads * head_size; }
  };

  CrossAttention(const LayerFactory& factory, const Weights& weights, const Spec& spec);
  at::Tensor Precompute(const nn::Conditioning& conditioning, Step& step) const;
  // For text_bias see nn::Attention.
  at::Tensor Forward(const nn::Activations& x, Step& step, const nn::Epilogue& epilogue,
                     const at::Tensor& text_bias = {}) const;
  nn::Precision InputPrecision(const Step& step) const { return query_->InputPrecision(step); }

 private:
  std::unique_ptr<nn::Linear> query_, key_value_, out_;
  std::unique_ptr<nn::Linear> image_key_value_;  // Null unless it reads image prompts.
  std::unique_ptr<nn::RmsNorm> query_norm_, key_norm_;
  std::unique_ptr<nn::Attention> attention_;
};

class FeedForward {
 public:
  struct Spec {
    int64_t channels = 0;
    int64_t hidden_channels = 0;
    nn::Activation activation = nn::Activation::kNone;
    std::array<const char*, 2> names = {"net.0.proj", "net.2"};
    bool bias = true;
    Tokens tokens = Tokens::kImage;
    bool per_pixel = true;
    bool begins_sum = false;  // See nn::Linear::Sum. The layer that ends it has the bias.
  };

  FeedForward(const LayerFactory& factory, const Weights& weights, const Spec& spec)
      : FeedForward(factory, {weights.Scope(spec.names[0])}, weights.Scope(spec.names[1]), spec) {}
  // For SwiGLU `expand` has the gates' weights and then the values'.
  FeedForward(const LayerFactory& factory, const std::vector<Weights>& expand,
              const Weights& contract, const Spec& spec);
  at::Tensor Forward(const nn::Activations& x, Step& step, const nn::Epilogue& epilogue) const;
  nn::Precision InputPrecision(const Step& step) const { return expand_->InputPrecision(step); }

 private:
  std::unique_ptr<nn::Linear> expand_, contract_;
};

// A group norm and self-attention beside a residual, as in VAEs and unconditional UNets.
class PixelAttention final : public nn::UnarySegment {
 public:
  struct Spec {
    nn::GroupNorm::Spec norm;
    int64_t heads = 1;
  };

  PixelAttention(const LayerFactory& factory, const Weights& weights, const Spec& spec);
  at::Tensor Apply(const at::Tensor& x, Step& step) const override;

 private:
  std::unique_ptr<nn::GroupNorm> norm_;
  SelfAttention attention_;
};

struct SpatialTransformerSpec {
  int64_t heads = 0;
  int64_t depth = 0;
  int64_t groups = 0;
  int64_t context_channels = 0;
  bool reads_image_prompts = false;
};

// Appends diffusers' Transformer2DModel: a segment for each block, and one for each projection.
void AddSpatialTransformer(nn::Network& network, const std::string& scope,
                           const SpatialTransformerSpec& spec);

}  // namespace tessera::models
