#include "worker/models/layers/attention_projections.h"

namespace tessera::models {

AttentionProjections::Scopes AttentionProjections::ScopesIn(const Weights& attention) {
  return {{attention.Scope("to_q"), attention.Scope("to_k"), attention.Scope("to_v")},
          attention.Scope("norm_q"),
          attention.Scope("norm_k"),
          attention.Scope("to_out.0")};
}

AttentionProjections::Scopes AttentionProjections::AddedScopesIn(const Weights& attention) {
  return {
      {attention.Scope("add_q_proj"), attention.Scope("add_k_proj"), attention.Scope("add_v_proj")},
      attention.Scope("norm_added_q"),
      attention.Scope("norm_added_k"),
      attention.Scope("to_add_out")};
}

AttentionProjections::AttentionProjections(const LayerFactory& factory, const Scopes& scopes,
                                           const Spec& spec)
    : epsilon_(spec.epsilon), own_channels_(factory.OwnHeads(spec.heads) * spec.head_size) {
  const int64_t width = spec.heads * spec.head_size;
  nn::Linear::Spec by_heads = {.in = width,
                               .out = width,
                               .bias = spec.bias,
                               .role = Role::kExpanding,
                               .units = spec.heads,
                               .per_pixel = spec.per_pixel,
                               .in_attention = true,
                               .tokens = spec.tokens};
  qkv_ = factory.MakeFusedLinear(scopes.qkv, by_heads);
  query_weight_ = factory.MakeTable(scopes.query_norm, "weight", {spec.head_size});
  key_weight_ = factory.MakeTable(scopes.key_norm, "weight", {spec.head_size});
  by_heads.role = Role::kContracting;
  by_heads.sum = spec.sum;
  out_ = factory.MakeLinear(scopes.out, by_heads);
}

at::Tensor AttentionProjections::Qkv(const nn::Activations& x, const at::Tensor& rope, Step& step,
                                     const at::Tensor& out) const {
  at::Tensor qkv = qkv_->Forward(x, step, {.out = out});
  if (qkv.numel() > 0) {
    kernels::NormaliseHeads(qkv.narrow(-1, 0, 2 * own_channels_), query_weight_, key_weight_,
                            epsilon_, rope);
  }
  return qkv;
}

}  // namespace tessera::models
