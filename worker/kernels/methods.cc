#include "worker/kernels/methods.h"

#include "worker/kernels/choice.h"

namespace tessera::kernels {
namespace {

// A product in fp8 takes its result's dtype from the bias.
at::Tensor BiasFor(const at::Tensor& weight, const at::Tensor& bias, Precision precision) {
  return bias.defined() || precision == Precision::kSame ? bias : weight.new_zeros(weight.size(0));
}

ScaledTensor QuantiseFilter(const at::Tensor& weight) {
  const at::Tensor taps = ChannelsLast(weight);
  const auto [values, scales] = QuantiseRows(taps.flatten(1));
  return {ChannelsFirst(values.view(taps.sizes())), scales.view({-1, 1, 1, 1})};
}

void KeepAll(std::initializer_list<at::Tensor*> tensors, const Keeper& keep) {
  for (at::Tensor* tensor : tensors) {
    if (tensor->defined()) *tensor = keep(*tensor);
  }
}

}  // namespace

LinearMethod::LinearMethod(const at::Tensor& weight, const at::Tensor& bias, Precision precision)
    : weight_(precision == Precision::kFp8 ? QuantiseRows(weight) : weight),
      bias_(BiasFor(weight, bias, precision)) {}

at::Tensor LinearMethod::Apply(const ScaledTensor& x, Activation activation,
                               const at::Tensor& residual, const at::Tensor& gate,
                               const at::Tensor& out) const {
  return Linear(InputOf(x), weight_, bias_, activation, residual, gate, out);
}

ScaledTensor LinearMethod::ApplyQuantised(const ScaledTensor& x, Activation activation) const {
  return QuantisedLinear(InputOf(x), weight_, bias_, activation);
}

void LinearMethod::KeepWith(const Keeper& keep) {
  KeepAll({&weight_.values, &weight_.scales, &bias_}, keep);
}

ScaledTensor LinearMethod::InputOf(const ScaledTensor& x) const {
  return weight_.is_fp8() && !x.is_fp8() ? QuantiseRows(x.values) : x;
}

bool ConvMethod::GainsFromFp8(const at::Tensor& weight) {
  return OpsFor(weight.device()).Uses(Form::kHopperConv) && weight.element_size() == 2 &&
         weight.size(1) % 16 == 0 && weight.size(0) % 8 == 0;
}

ConvMethod::ConvMethod(const at::Tensor& weight, const at::Tensor& bias, const Options& options)
    : weight_(options.precision == Precision::kFp8 ? QuantiseFilter(weight) : weight),
      bias_(BiasFor(weight, bias, options.precision)),
      options_(options) {
  if (options.folds_upsampling && CanFold()) folded_ = FoldUpsampling(weight);
}

void ConvMethod::KeepWith(const Keeper& keep) {
  KeepAll({&weight_.values, &weight_.scales, &bias_, &folded_}, keep);
}

bool ConvMethod::CanFold() const {
  return !weight_.is_fp8() && weight_.values.size(2) == 3 && options_.stride == 1 &&
         options_.padding == std::array<int64_t, 4>{1, 1, 1, 1};
}

at::Tensor ConvMethod::Apply(const ScaledTensor& x, const at::Tensor& residual) const {
  const auto [top, bottom, left, right] = options_.padding;
  if (top == bottom && left == right)
    return Conv2d(x, weight_, bias_, options_.stride, {top, left}, residual);
  const at::Tensor padded = at::constant_pad_nd(x.values, {0, 0, left, right, top, bottom});
  return Conv2d({padded, x.scales}, weight_, bias_, options_.stride, {0, 0}, residual);
}

at::Tensor ConvMethod::ApplyUpsampled(const at::Tensor& x, int64_t height, int64_t width) const {
  // With fewer, a transposed convolution saves nothing, nor does folding the filter just now.
  constexpr int64_t kLeastPixels = 1024;
  const bool pays = x.size(1) * x.size(2) >= kLeastPixels ||
                    (folded_.defined() && OpsFor(x.device()).Uses(Form::kHopperConv));
  if (!pays || !CanFold() || height != 2 * x.size(1) || width != 2 * x.size(2))
    return Apply(UpsampleNearest(x, height, width));
  return UpsampledConv2d(x, folded_.defined() ? folded_ : FoldUpsampling(weight_.values), bias_);
}

}  // namespace tessera::kernels
