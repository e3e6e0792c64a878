// The operations in plain ATen: those of AtenOps, and those of ops.h that have no other form.
#include "worker/kernels/aten_ops.h"

#include <optional>
#include <vector>

#include <c10/core/GradMode.h>

namespace tessera::kernels {
namespace {

// Both are views: ATen calls this memory layout "channels last".
at::Tensor ChannelsFirst(const at::Tensor& x) { return x.permute({0, 3, 1, 2}); }
at::Tensor ChannelsLast(const at::Tensor& x) { return x.permute({0, 2, 3, 1}); }

// [batch, channels] to [batch, 1, 1, channels].
at::Tensor PerPixel(const at::Tensor& values) { return values.unsqueeze(1).unsqueeze(1); }

// [batch, pixels, channels] to [batch, channels], fp32.
at::Tensor MeanSquare(const at::Tensor& pixels) {
  // On a GPU the norm needs no fp32 copy; on a CPU it is slow across rows.
  if (pixels.is_cpu()) return pixels.to(at::kFloat).square().mean(1);
  return at::linalg_vector_norm(pixels, 2, 1, /*keepdim=*/false, at::kFloat).square() /
         pixels.size(1);
}

// x weight' + bias, of matrices. For 4 to 15 rows, such as the next tokens of a few texts, MKL
// takes time as if it read the weight once for every three rows. Given blocks of the weight that
// stay in the cache, it needs as little as half of that.
at::Tensor Product(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  constexpr int64_t kBlock = 32;
  constexpr int64_t kLeastUncached = 1 << 19;  // 2 MB.
  const int64_t blocks = weight.size(0) / kBlock;
  if (!x.is_cpu() || x.scalar_type() != at::kFloat || x.size(0) < 4 || x.size(0) > 15 ||
      weight.numel() < kLeastUncached || c10::GradMode::is_enabled()) {
    return at::linear(x, weight, bias);
  }
  const at::Tensor in_blocks =
      weight.slice(0, 0, blocks * kBlock).unflatten(0, {blocks, kBlock}).mT();
  const at::Tensor y =
      at::cat({at::bmm(x.expand({blocks, -1, -1}), in_blocks).transpose(0, 1).flatten(1),
               at::linear(x, weight.slice(0, blocks * kBlock))},
              1);
  return bias.defined() ? y.add_(bias) : y;
}

// [batch, ..., heads * head_size] to [batch, heads, tokens, head_size], without a copy.
at::Tensor SplitHeads(const at::Tensor& x, int64_t head_size) {
  return x.flatten(1, -2).unflatten(-1, {-1, head_size}).transpose(1, 2);
}

}  // namespace

at::Tensor Upload(const at::Tensor& host, at::Device device) {
  return device.is_cpu()
             ? host
             : host.pin_memory().to(host.options().device(device), /*non_blocking=*/true);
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
  }
  TORCH_CHECK(false, "unknown activation");
}

at::Tensor AtenOps::Linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                           Activation activation, const at::Tensor& residual) const {
  // As a matrix, so that the bias always goes into the product's epilogue.
  const at::Tensor product = Product(x.flatten(0, -2), weight, bias);
  const at::Tensor y = Activate(product, activation).unflatten(0, x.sizes().slice(0, x.dim() - 1));
  return residual.defined() ? y.add_(residual) : y;
}

at::Tensor AtenOps::Conv2d(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                           int64_t stride, at::IntArrayRef padding,
                           const at::Tensor& residual) const {
  const at::Tensor y =
      ChannelsLast(at::conv2d(ChannelsFirst(x), weight, bias, stride, padding)).contiguous();
  return residual.defined() ? y.add_(residual) : y;
}

at::Tensor UpsampleNearest(const at::Tensor& x, int64_t height, int64_t width) {
  return ChannelsLast(at::upsample_nearest2d(ChannelsFirst(x), {height, width})).contiguous();
}

at::Tensor Attention(const at::Tensor& query, const at::Tensor& key_value, int64_t head_size,
                     bool causal, const at::Tensor& key_bias) {
  const std::vector<at::Tensor> halves = key_value.chunk(2, -1);
  const at::Tensor queries = SplitHeads(query, head_size);
  // ATen takes a lone query for the first, which would see one key.
  const at::Tensor mixed = at::scaled_dot_product_attention(
      queries, SplitHeads(halves[0], head_size), SplitHeads(halves[1], head_size),
      key_bias.defined() ? std::optional(PerPixel(key_bias)) : std::nullopt, /*dropout_p=*/0,
      causal && queries.size(2) > 1);
  return mixed.transpose(1, 2).reshape(query.sizes());
}

at::Tensor AtenOps::LayerNorm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                              double epsilon) const {
  return at::layer_norm(x, weight.sizes(), weight, bias, epsilon);
}

at::Tensor RmsNorm(const at::Tensor& x, double epsilon) {
  return at::rms_norm(x, {x.size(-1)}, /*weight=*/{}, epsilon);
}

at::Tensor Modulate(const at::Tensor& x, const at::Tensor& scale, const at::Tensor& shift) {
  return at::addcmul(shift, x, scale + 1);
}

at::Tensor Rotate(const at::Tensor& x, const at::Tensor& turns) {
  const at::Tensor pairs = at::view_as_complex(x.to(at::kFloat).unflatten(-1, {-1, 2}));
  return at::view_as_real(pairs * turns).flatten(-2).to(x.scalar_type());
}

at::Tensor AtenOps::GroupNorm(const at::Tensor& x, const at::Tensor& shift,
                              const GroupNormParameters& parameters, bool silu) const {
  // Only on a CPU does ATen's own take channels last. Elsewhere it would transpose there and back.
  if (!x.is_cpu()) {
    const at::Tensor moments = GroupMoments(x, shift, parameters.groups);
    return GroupNormApply(x, shift, moments.select(1, 0), VarianceOf(moments), parameters, silu);
  }
  const at::Tensor normal =
      at::group_norm(ChannelsFirst(shift.defined() ? x + PerPixel(shift) : x), parameters.groups,
                     parameters.weight, parameters.bias, parameters.epsilon);
  return Activate(ChannelsLast(normal).contiguous(), silu ? Activation::kSilu : Activation::kNone);
}

at::Tensor AtenOps::GroupMoments(const at::Tensor& x, const at::Tensor& shift,
                                 int64_t groups) const {
  const at::Tensor pixels = x.flatten(1, 2);
  at::Tensor mean = pixels.mean(1, /*keepdim=*/false, at::kFloat);
  at::Tensor mean_square = MeanSquare(pixels);
  if (shift.defined()) {
    const at::Tensor shifted_mean = mean + shift;
    mean_square = at::addcmul(mean_square, shift, mean + shifted_mean);
    mean = shifted_mean;
  }
  return at::stack({mean, mean_square}, 1).unflatten(2, {groups, -1}).mean(3);
}

at::Tensor VarianceOf(const at::Tensor& moments) {
  const at::Tensor mean = moments.select(1, 0);
  return at::addcmul(moments.select(1, 1), mean, mean, -1);
}

at::Tensor AtenOps::GroupNormApply(const at::Tensor& x, const at::Tensor& shift,
                                   const at::Tensor& mean, const at::Tensor& variance,
                                   const GroupNormParameters& parameters, bool silu) const {
  const auto grouped = [&](const at::Tensor& channels) {
    return channels.unflatten(-1, {parameters.groups, -1});
  };
  // Everything folds into one fp32 scale and offset for each sample and channel.
  const at::Tensor scale = (variance.clamp_min(0) + parameters.epsilon).rsqrt().unsqueeze(2) *
                           grouped(parameters.weight);
  const at::Tensor centre =
      shift.defined() ? mean.unsqueeze(2) - grouped(shift) : mean.unsqueeze(2);
  const at::Tensor offset = grouped(parameters.bias) - centre * scale;
  at::Tensor y = at::empty_like(x);
  if (c10::GradMode::is_enabled()) {
    y.copy_(at::addcmul(PerPixel(offset.flatten(1)), x, PerPixel(scale.flatten(1))));
  } else {
    // The same with no fp32 result in between, which autograd cannot follow.
    at::addcmul_out(y, PerPixel(offset.flatten(1)), x, PerPixel(scale.flatten(1)));
  }
  return Activate(y, silu ? Activation::kSilu : Activation::kNone);
}

}  // namespace tessera::kernels
