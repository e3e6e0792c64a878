#include "worker/training/layers/operations.h"

#include <algorithm>

#include <absl/cleanup/cleanup.h>
#include <c10/core/GradMode.h>

namespace tessera::training {
namespace {

template <typename Work>
auto Untracked(const Work& work) {
  const c10::NoGradGuard no_gradients;
  return work();
}

// Views between an image and ATen's order of dimensions.
at::Tensor ToAtenOrder(const at::Tensor& x) { return x.permute({0, 3, 1, 2}); }
at::Tensor FromAtenOrder(const at::Tensor& x) { return x.permute({0, 2, 3, 1}).contiguous(); }

// ATen's group norm takes channels last only on a CPU. It tells the layout by the strides, of which
// the view resets those of a side of 1.
at::Tensor ForGroupNorm(const at::Tensor& x) {
  return x.is_cpu() ? ToAtenOrder(x.contiguous().flatten().view(x.sizes()))
                    : ToAtenOrder(x).contiguous();
}

}  // namespace

bool Operations::Compresses(const Tensors& inputs) const {
  return codec_.is_lossy() && !is_recomputing_ && c10::GradMode::is_enabled() &&
         std::ranges::any_of(inputs, NeedsGradient);
}

Operations::Kept Operations::Keep(const at::Tensor& x) const {
  at::Tensor values = x.defined() ? x.detach() : x;
  // One vector for each example, such as the timestep's, is too small to matter.
  if (!codec_.is_lossy() || !x.defined() || x.dim() <= 2) return [values] { return values; };
  return
      [codec = codec_, encoded = codec_.EncodeUnbiased(values, generator_), shape = x.sizes().vec(),
       dtype = x.scalar_type()] { return codec.Decode(encoded, shape, dtype); };
}

void Operations::CountProduct(int64_t multiplications, const at::Tensor& left,
                              const at::Tensor& right) {
  const int gradients = int{NeedsGradient(left)} + int{NeedsGradient(right)};
  flops_ += 2 * static_cast<double>(multiplications) *
            (1 + (c10::GradMode::is_enabled() ? gradients : 0));
}

at::Tensor Operations::Product(const at::Tensor& x, const at::Tensor& weight,
                               const at::Tensor& bias, bool is_shared) {
  CountProduct(x.numel() * weight.size(0), x, weight);
  const auto forward = [&] {
    return kernels::Linear(x, weight, bias, kernels::Activation::kNone, {});
  };
  // Only the weight's gradient needs x, so for a frozen weight LibTorch keeps nothing.
  if (is_shared || !Compresses({weight})) return forward();
  const auto derivative = [kept = Keep(x), weight, bias,
                           passes_on = NeedsGradient(x)](const at::Tensor& gradient) -> Tensors {
    const at::Tensor rows = gradient.flatten(0, -2);
    return {passes_on ? gradient.matmul(weight) : at::Tensor(), rows.t().mm(kept().flatten(0, -2)),
            NeedsGradient(bias) ? rows.sum(0) : at::Tensor()};
  };
  return WithDerivative(Untracked(forward), {x, weight, bias}, derivative);
}

at::Tensor Operations::Convolve(const at::Tensor& x, const at::Tensor& weight,
                                const at::Tensor& bias, int64_t stride,
                                const std::vector<int64_t>& padding) {
  const auto forward = [&] { return kernels::Conv2d(x, weight, bias, stride, padding, {}); };
  const bool compresses = Compresses({x, weight});
  at::Tensor y = compresses ? Untracked(forward) : forward();
  CountProduct(y.numel() / weight.size(0) * weight.numel(), x, weight);
  if (!compresses) return y;

  const std::array wanted = {NeedsGradient(x), NeedsGradient(weight), NeedsGradient(bias)};
  // For a frozen weight, only x's shape is read.
  const Kept kept =
      NeedsGradient(weight) ? Keep(x) : [shape = x.sizes().vec(), like = x.options()] {
        return at::empty(shape, like);
      };
  const auto derivative = [kept, weight, stride, padding,
                           wanted](const at::Tensor& gradient) -> Tensors {
    const auto [of_x, of_weight, of_bias] = at::convolution_backward(
        ToAtenOrder(gradient.contiguous()), ToAtenOrder(kept()), weight, weight.sizes().slice(0, 1),
        {stride, stride}, padding, /*dilation=*/{1, 1},
        /*transposed=*/false, /*output_padding=*/{0, 0}, /*groups=*/1, wanted);
    return {wanted[0] ? FromAtenOrder(of_x) : of_x, of_weight, of_bias};
  };
  return WithDerivative(y, {x, weight, bias}, derivative);
}

at::Tensor Operations::GroupNorm(const at::Tensor& x,
                                 const kernels::GroupNormParameters& parameters) {
  const int64_t batch = x.size(0);
  const int64_t pixels = x.size(1) * x.size(2);
  const int64_t channels = x.size(3);
  const auto forward = [&] {
    return at::native_group_norm(ForGroupNorm(x), parameters.weight, parameters.bias, batch,
                                 channels, pixels, parameters.groups, parameters.epsilon);
  };
  if (!Compresses({x, parameters.weight})) return FromAtenOrder(std::get<0>(forward()));
  const auto [y, mean, inverse_deviation] = Untracked(forward);
  const auto derivative = [=, kept = Keep(x), mean = mean,
                           scale = inverse_deviation](const at::Tensor& gradient) -> Tensors {
    const bool learns = NeedsGradient(parameters.weight);
    const auto [of_x, of_weight, of_bias] = at::native_group_norm_backward(
        ForGroupNorm(gradient), ForGroupNorm(kept()), mean, scale, parameters.weight, batch,
        channels, pixels, parameters.groups, {true, learns, learns});
    return {FromAtenOrder(of_x), of_weight, of_bias};
  };
  return WithDerivative(FromAtenOrder(y), {x, parameters.weight, parameters.bias}, derivative);
}

at::Tensor Operations::LayerNorm(const at::Tensor& x, const at::Tensor& weight,
                                 const at::Tensor& bias, double epsilon) {
  const auto forward = [&] {
    return at::native_layer_norm(x, weight.sizes(), weight, bias, epsilon);
  };
  if (!Compresses({x, weight})) return std::get<0>(forward());
  const auto [y, mean, inverse_deviation] = Untracked(forward);
  const auto derivative = [kept = Keep(x), mean = mean, scale = inverse_deviation, weight,
                           bias](const at::Tensor& gradient) -> Tensors {
    const bool learns = NeedsGradient(weight);
    const auto [of_x, of_weight, of_bias] =
        at::native_layer_norm_backward(gradient.contiguous(), kept(), weight.sizes(), mean, scale,
                                       weight, bias, {true, learns, learns});
    return {of_x, of_weight, of_bias};
  };
  return WithDerivative(y, {x, weight, bias}, derivative);
}

at::Tensor Operations::Apply(const Function& function, const Tensors& inputs) {
  return Compresses(inputs) ? Recompute(function, inputs, {}) : function(inputs);
}

at::Tensor Operations::Recompute(const Function& function, const Tensors& inputs,
                                 const Tensors& parameters) {
  Tensors sources = inputs;
  sources.insert(sources.end(), parameters.begin(), parameters.end());
  if (std::ranges::none_of(sources, NeedsGradient)) return function(inputs);

  std::vector<std::pair<Kept, bool>> kept;  // With whether it needs a gradient.
  kept.reserve(inputs.size());
  for (const at::Tensor& input : inputs) kept.emplace_back(Keep(input), NeedsGradient(input));
  const auto derivative = [this, function, kept, parameters](const at::Tensor& gradient) {
    const c10::AutoGradMode with_gradients(true);
    is_recomputing_ = true;
    const absl::Cleanup afterwards = [this] { is_recomputing_ = false; };
    Tensors leaves;
    for (const auto& [restore, needs_gradient] : kept) {
      leaves.push_back(needs_gradient ? restore().detach().requires_grad_() : restore());
    }
    const at::Tensor output = function(leaves);
    leaves.insert(leaves.end(), parameters.begin(), parameters.end());
    return GradientsOf(output, leaves, gradient);
  };
  return WithDerivative(Untracked([&] { return function(inputs); }), sources, derivative);
}

}  // namespace tessera::training
