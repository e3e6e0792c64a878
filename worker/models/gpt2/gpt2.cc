#include "worker/models/gpt2/gpt2.h"

#include <utility>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include "worker/models/layers/transformer.h"

namespace tessera::models {
namespace {

class Gpt2Positions final : public nn::UnarySegment {
 public:
  using Spec = Gpt2Spec;

  Gpt2Positions(const LayerFactory& factory, const Weights& weights, const Spec& spec)
      : table_(factory.MakeTable(weights, "weight", {spec.positions, spec.channels})) {}

  at::Tensor Apply(const at::Tensor& x, Step& step) const override {
    const auto from = [&](int64_t first) {
      return table_.narrow(0, first, x.size(1)).unsqueeze(1);
    };
    if (step.histories.empty()) return x + from(0);
    std::vector<at::Tensor> rows;
    for (const nn::History* history : step.histories) rows.push_back(from(history->length));
    return x + at::stack(rows);
  }

 private:
  at::Tensor table_;
};

// Half a block: a norm and a Module, beside a residual.
template <typename Module>
class Gpt2Half final : public nn::UnarySegment {
 public:
  Gpt2Half(std::unique_ptr<nn::LayerNorm> norm, Module module)
      : norm_(std::move(norm)), module_(std::move(module)) {}

  // Appends the segment BLOCK.`scope`, whose norm is BLOCK.`norm_scope`.
  static void AddTo(nn::Network& network, const std::string& block, const char* norm_scope,
                    const nn::LayerNorm::Spec& norm, const char* scope,
                    const typename Module::Spec& spec) {
    network.Add(absl::StrCat(block, ".", scope), network.input,
                [=](const LayerFactory& factory, const Weights& weights) {
                  const Weights own = weights.Scope(block);
                  return std::make_unique<Gpt2Half>(
                      factory.MakeLayerNorm(own.Scope(norm_scope), norm),
                      Module(factory, own.Scope(scope), spec));
                });
  }

  at::Tensor Apply(const at::Tensor& x, Step& step) const override {
    return module_.Forward(norm_->Forward(x), step, {.residual = x});
  }

 private:
  std::unique_ptr<nn::LayerNorm> norm_;
  Module module_;
};

class Gpt2FinalNorm final : public nn::UnarySegment {
 public:
  using Spec = nn::LayerNorm::Spec;

  Gpt2FinalNorm(const LayerFactory& factory, const Weights& weights, const Spec& spec)
      : norm_(factory.MakeLayerNorm(weights, spec)) {}

  at::Tensor Apply(const at::Tensor& x, Step& /*step*/) const override { return norm_->Forward(x); }

 private:
  std::unique_ptr<nn::LayerNorm> norm_;
};

}  // namespace

Gpt2Spec Gpt2Spec::Read(const Config& config) {
  config.Choice("model_type", {"gpt2"});
  config.RequireIfPresent({{"add_cross_attention", "false"},
                           {"pruned_heads", "{}"},
                           {"scale_attn_by_inverse_layer_idx", "false"},
                           {"scale_attn_weights", "true"},
                           {"tie_word_embeddings", "true"}});
  const int64_t channels = config.Size("n_embd", 768);
  const bool is_exact =
      config.Choice("activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu"}) == "gelu";
  const Gpt2Spec spec = {
      .vocabulary = config.Size("vocab_size", 50257),
      .positions = config.Size("n_positions", 1024),
      .channels = channels,
      .hidden_channels = config.Size("n_inner", 4 * channels),
      .heads = config.Size("n_head", 12),
      .layers = config.Size("n_layer", 12),
      .epsilon = config.Get("layer_norm_epsilon", 1e-5),
      .activation = is_exact ? nn::Activation::kGelu : nn::Activation::kTanhGelu};
  if (channels % spec.heads != 0) config.Refuse("n_head", absl::StrCat("must divide ", channels));
  return spec;
}

double Gpt2Spec::Flops(int64_t tokens, int64_t predictions) const {
  const int64_t products = tokens * channels * (4 * channels + 2 * hidden_channels);
  const int64_t attention = tokens * (tokens + 1) * channels;  // Token i meets i keys and i values.
  return 2 *
         static_cast<double>(layers * (products + attention) + predictions * vocabulary * channels);
}

nn::Network DescribeGpt2(const Gpt2Spec& spec) {
  const nn::LayerNorm::Spec norm = {spec.channels, spec.epsilon};
  const SelfAttention::Spec attention = {
      .attention = {spec.heads, spec.channels / spec.heads, nn::Attention::Keys::kEarlierTokens},
      .names = {"c_attn.q", "c_attn.k", "c_attn.v", "c_proj"}};
  const FeedForward::Spec feed_forward = {
      spec.channels, spec.hidden_channels, spec.activation, {"c_fc", "c_proj"}};
  nn::Network network;
  network.input = {spec.channels};
  network.Add<Gpt2Positions>("wpe", spec, network.input);
  for (int64_t layer = 0; layer < spec.layers; ++layer) {
    const std::string block = absl::StrCat("h.", layer);
    Gpt2Half<SelfAttention>::AddTo(network, block, "ln_1", norm, "attn", attention);
    Gpt2Half<FeedForward>::AddTo(network, block, "ln_2", norm, "mlp", feed_forward);
  }
  network.Add<Gpt2FinalNorm>("ln_f", norm, network.input);
  return network;
}

std::vector<weights::StoredName> Gpt2Naming(const std::string& name) {
  using weights::Packing;
  weights::StoredName stored = {.key = name, .is_transposed = absl::StrContains(name, ".c_")};
  for (const auto& [part, packing] : {std::pair(".q.", Packing::Third(0)),
                                      {".k.", Packing::Third(1)},
                                      {".v.", Packing::Third(2)}}) {
    if (absl::StrReplaceAll({{part, "."}}, &stored.key) > 0) stored.packing = packing;
  }
  weights::StoredName wrapped = stored;
  wrapped.key.insert(0, "transformer.");
  return {wrapped, stored};
}

}  // namespace tessera::models
