// The transformer of FLUX.1 and FLUX.2. Its first blocks have a stream for the image and one for
// the text, each with its own weights, which meet in attention (Esser et al., 2024). The later ones
// have one stream, with attention and the feed-forward layers side by side.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "worker/models/layers/attention_projections.h"

namespace tessera::models {

// Embeddings for blocks that have no modulation of their own. The first is the image's shift, scale
// and gate for attention, the same for the feed-forward layers, and then those six for the text.
inline constexpr char kDoubleStreamModulation[] = "double_stream";
inline constexpr char kSingleStreamModulation[] = "single_stream";

struct JointTransformerSpec {
  // Where a block keeps one stream's layers.
  struct Scopes {
    AttentionProjections::Scopes attention;
    std::vector<Weights> expand;
    Weights contract;
    std::optional<Weights> modulation;  // Of nn::kTimeEmbedding, which has been through SiLU.
  };

  int64_t heads = 0;
  int64_t head_size = 0;
  int64_t hidden_channels = 0;
  nn::Activation activation = nn::Activation::kNone;
  bool bias = true;
  double epsilon = 0;
  int64_t token_channels = 0;
  int64_t text_channels = 0;
  int64_t double_blocks = 0;
  int64_t single_blocks = 0;
  // A single-stream block's is Tokens::kTextAndImage.
  Scopes (*scopes)(const Weights& block, Tokens stream, const JointTransformerSpec& spec) = nullptr;

  int64_t width() const { return heads * head_size; }
};

// All but the conditioning and the embedder, which must make kJointRope and the modulations' input.
nn::Network DescribeJointTransformer(const JointTransformerSpec& spec);

// A run of the rows, or of the columns, of a layer that has `whole` of them.
inline Weights RowsOf(const Weights& layer, int64_t whole, weights::Selection::Run run) {
  return layer.Sliced(whole, {0, {run}});
}
inline Weights ColumnsOf(const Weights& layer, int64_t whole, weights::Selection::Run run) {
  return layer.Sliced(whole, {1, {run}});
}

}  // namespace tessera::models
