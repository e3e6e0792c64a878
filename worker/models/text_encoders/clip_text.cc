#include "worker/models/text_encoders/clip_text.h"

#include <algorithm>

#include "worker/models/layers/clip_layer.h"

namespace tessera::models {
namespace {

// The token that stands for the whole text, as transformers finds it. The published configurations
// name a wrong end token, 2, and then it takes the largest id: the end token's, unless the text has
// a word that was added later.
int64_t PooledPosition(const std::vector<int64_t>& ids, int64_t end_id) {
  const auto token = end_id == 2 ? std::ranges::max_element(ids) : std::ranges::find(ids, end_id);
  return token == ids.end() ? 0 : token - ids.begin();
}

}  // namespace

ClipTextEncoder::Spec ClipTextEncoder::Spec::Read(const Config& config, Use use) {
  config.RequireIfPresent({{"use_attention_mask", "false"}});
  config.Choice("model_type", {"clip_text_model"});
  const bool quick = config.Choice("hidden_act", {"quick_gelu", "gelu"}) == "quick_gelu";
  const Spec spec = {.vocabulary = config.Size("vocab_size", 49408),
                     .positions = config.Size("max_position_embeddings", 77),
                     .channels = config.Size("hidden_size", 512),
                     .hidden_channels = config.Size("intermediate_size", 2048),
                     .heads = config.Size("num_attention_heads", 8),
                     .layers = config.Size("num_hidden_layers", 12),
                     .epsilon = config.Get("layer_norm_eps", 1e-5),
                     .activation = quick ? nn::Activation::kQuickGelu : nn::Activation::kGelu,
                     .use = use,
                     .pooled_channels = use == Use::kPenultimateLayerAndPooled
                                            ? config.Size("projection_dim", 512)
                                            : 0,
                     .end_id = config.Get<int64_t>("eos_token_id", 49407)};
  if (spec.channels % spec.heads != 0) {
    config.Refuse("num_attention_heads", "must divide hidden_size");
  }
  return spec;
}

ClipTextEncoder::ClipTextEncoder(const LayerFactory& factory, const Weights& weights,
                                 const Spec& spec)
    : spec_(spec) {
  const Weights model = weights.Scope("text_model");
  token_embedding_ =
      model.Get("embeddings.token_embedding.weight", {spec.vocabulary, spec.channels});
  position_embedding_ =
      model.Get("embeddings.position_embedding.weight", {spec.positions, spec.channels});
  const ClipLayer::Spec layer = {spec.channels,   spec.hidden_channels,
                                 spec.heads,      spec.epsilon,
                                 spec.activation, nn::Attention::Keys::kEarlierTokens};
  for (int64_t i = 0; i < spec.layers; ++i)
    layers_.emplace_back(factory, model.Scope("encoder.layers", i), layer);
  final_norm_ =
      factory.MakeLayerNorm(model.Scope("final_layer_norm"), {spec.channels, spec.epsilon});
  if (spec.pooled_channels == 0) return;
  projection_ =
      factory.MakeLinear(weights.Scope("text_projection"),
                         {.in = spec.channels, .out = spec.pooled_channels, .bias = false});
}

ClipTextEncoder::~ClipTextEncoder() = default;

ClipTextEncoder::Output ClipTextEncoder::Forward(const std::vector<int64_t>& ids, int clip_skip,
                                                 Step& step, const LearnedVectors& learned) const {
  const at::Tensor tokens = kernels::Upload(at::tensor(ids), token_embedding_.device());
  const at::Tensor embedded = at::embedding(token_embedding_, tokens);
  for (const auto& [position, vector] : learned)
    embedded[position].copy_(kernels::Upload(vector, embedded.device()));
  at::Tensor h = (embedded + position_embedding_.narrow(0, 0, tokens.size(0))).unsqueeze(0);
  auto layer = layers_.begin();
  for (; layer < layers_.begin() + (spec_.layers_read() - clip_skip); ++layer)
    h = layer->Forward(h, step);
  Output output = {.hidden = spec_.use == Use::kLastLayer ? final_norm_->Forward(h) : h};
  if (!projection_ && spec_.use != Use::kPooled) return output;
  for (; layer < layers_.end(); ++layer) h = layer->Forward(h, step);
  output.pooled = final_norm_->Forward(h.select(1, PooledPosition(ids, spec_.end_id)));
  if (projection_) output.pooled = projection_->Forward(output.pooled, step);
  return output;
}

}  // namespace tessera::models
