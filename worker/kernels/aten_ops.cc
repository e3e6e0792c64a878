// The operations in plain ATen that are neither products, norms nor quantisation.
#include "worker/kernels/aten_ops.h"

#include <optional>
#include <vector>

#include <c10/core/GradMode.h>

namespace tessera::kernels {
namespace {

// [batch, ..., heads * head_size] to [batch, heads, tokens, head_size], without a copy.
at::Tensor SplitHeads(const at::Tensor& x, int64_t head_size) {
  return x.flatten(1, -2).unflatten(-1, {-1, head_size}).transpose(1, 2);
}

}  // namespace

at::Tensor Upload(const at::Tensor& host, at::Device device) {
  return !device.is_cuda()
             ? host.to(device)
             : host.pin_memory().to(host.options().device(device), /*non_blocking=*/true);
}

void AtenOps::CopyAll(std::span<const Copy> copies) const {
  for (const auto& [to, from] : copies) from.defined() ? to.copy_(from) : to.zero_();
}

at::Tensor AtenOps::Activate(at::Tensor x, Activation activation) const {
  switch (activation) {
    case Activation::kNone:
      return x;
    case Activation::kSilu:
      return at::silu_(x);
    case Activation::kGelu:
      return at::gelu(x);
    case Activation::kTanhGelu:
      return at::gelu(x, "tanh");
    case Activation::kQuickGelu:
      return x * at::sigmoid(1.702 * x);
    case Activation::kGeglu: {
      const std::vector<at::Tensor> halves = x.chunk(2, -1);
      return halves[0] * at::gelu(halves[1]);
    }
    case Activation::kSwiglu: {
      const std::vector<at::Tensor> halves = x.chunk(2, -1);
      return at::silu(halves[0]) * halves[1];
    }
  }
  TORCH_CHECK(false, "unknown activation");
}

at::Tensor AtenOps::Attention(const at::Tensor& query, const at::Tensor& key_value,
                              int64_t head_size, bool causal, const at::Tensor& key_bias) const {
  if (query.numel() == 0) return query;
  // A text grows with every token. Training's lengths stay the same.
  std::optional<WithoutCudnnAttention> lengths_vary;
  if (causal && query.is_cuda() && !c10::GradMode::is_enabled()) lengths_vary.emplace();
  const std::vector<at::Tensor> halves = key_value.chunk(2, -1);
  const at::Tensor queries = SplitHeads(query, head_size);
  // ATen takes a lone query for the first, which would see one key.
  const at::Tensor mixed = at::scaled_dot_product_attention(
      queries, SplitHeads(halves[0], head_size), SplitHeads(halves[1], head_size),
      key_bias.defined() ? std::optional(PerSample(key_bias, queries)) : std::nullopt,
      /*dropout_p=*/0, causal && queries.size(2) > 1);
  return mixed.transpose(1, 2).reshape(query.sizes());
}

at::Tensor Rotate(const at::Tensor& x, const at::Tensor& rope) {
  const at::Tensor pairs = at::view_as_complex(x.to(at::kFloat).unflatten(-1, {-1, 2}));
  return at::view_as_real(pairs * rope).flatten(-2).to(x.scalar_type());
}

SamplerResult AtenOps::SamplerStep(const SamplerOperands& operands,
                                   const StepWeights& weights) const {
  const auto& [latents, extra, prompted, unprompted, guidance] = operands;
  const auto widen = [&](const at::Tensor& prediction) {
    return prediction.to(operands.latents.scalar_type()).reshape(operands.latents.sizes());
  };
  const at::Tensor prediction = unprompted.defined()
                                    ? at::lerp(widen(unprompted), widen(prompted), guidance)
                                    : widen(prompted);
  const at::Tensor next = (latents * weights.latents).add_(prediction, weights.prediction);
  return {extra.defined() ? next.add_(extra, weights.extra) : next,
          (latents * weights.estimate_latents).add_(prediction, weights.estimate_prediction)};
}

}  // namespace tessera::kernels
