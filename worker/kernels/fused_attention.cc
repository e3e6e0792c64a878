// Attention in the fastest of its ways: a tiling of our own kernel, or LibTorch's choice.
#include <optional>
#include <string>

#include <c10/core/DeviceGuard.h>

#include "worker/kernels/fused_ops.h"
#include "worker/kernels/gpu/hopper/attention.h"
#include "worker/kernels/gpu/runtime.h"
#include "worker/kernels/operands.h"

namespace tessera::kernels {
namespace {

// Empty if the kernel cannot read x where it lies.
std::optional<gpu::hopper::Attention::Tokens> TokensOf(const at::Tensor& x) {
  const at::DimVector shape = {x.size(0), RowsOf(x) / x.size(0), x.size(-1)};
  const auto strides = at::detail::computeStride(x.sizes(), x.strides(), shape);
  if (!strides || (*strides)[2] != 1) return std::nullopt;
  const int64_t token_stride = shape[1] > 1 ? (*strides)[1] : shape[2];
  const int64_t sample_stride = shape[0] > 1 ? (*strides)[0] : shape[1] * token_stride;
  if (!IsAligned(x) || token_stride % 8 != 0 || sample_stride % 8 != 0 || token_stride < shape[2] ||
      sample_stride < shape[1] * token_stride) {
    return std::nullopt;
  }
  return {{DataOf(x), shape[1], sample_stride, token_stride}};
}

}  // namespace

at::Tensor FusedOps::Attention(const at::Tensor& query, const at::Tensor& key_value,
                               int64_t head_size, bool causal, const at::Tensor& key_bias) const {
  const auto plain = [&] {
    return AtenOps::Attention(query, key_value, head_size, causal, key_bias);
  };
  if (!Uses(Form::kHopperAttention) || causal || head_size != gpu::hopper::Attention::kHeadSize ||
      !AreAlike(query, {key_value, key_bias}) || query.element_size() != 2 || query.dim() < 3 ||
      key_value.dim() < 3 || key_value.numel() == 0 || key_value.size(0) != query.size(0) ||
      query.size(-1) % head_size != 0 || key_value.size(-1) != 2 * query.size(-1)) {
    return plain();
  }
  const auto queries = TokensOf(query);
  const auto keys = TokensOf(key_value);
  if (!queries || !keys) return plain();

  const c10::DeviceGuard on_device(query.device());
  const at::Tensor biases = DenseRows(key_bias, query.size(0), keys->count);
  gpu::hopper::Attention attention = {.element = ElementOf(query),
                                      .batch = query.size(0),
                                      .heads = query.size(-1) / head_size,
                                      .queries = *queries,
                                      .keys = *keys,
                                      .key_bias = PerSampleOf(biases)};
  const auto list = [&] {
    std::vector<Way> ways = gpu::hopper::Tilings(attention);
    ways.push_back({std::string(kPlainWay)});
    return ways;
  };
  at::Tensor y;
  const auto run = [&](const std::string& way) {
    y = way == kPlainWay ? plain() : query.new_empty(query.sizes());
    attention.y = y.data_ptr();
    if (way != kPlainWay) gpu::hopper::Attend(attention, way, gpu::CurrentStream());
    return true;
  };
  run(chooser_.Choose(
      c10::str(NameOf(attention.element), " attention ", attention.batch * attention.heads, "x",
               RoundedCount(queries->count), " over ", RoundedCount(keys->count),
               biases.defined() ? " bias" : ""),
      list, run));
  return y;
}

}  // namespace tessera::kernels
