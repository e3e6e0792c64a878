// Linear layers and convolutions, each in the fastest of its ways: a tiling of our own kernel, an
// algorithm of cuBLASLt, an engine of cuDNN, or the plain one.
#include <string>

#include <c10/core/DeviceGuard.h>

#include "worker/kernels/fused_ops.h"
#include "worker/kernels/gpu/hopper/product.h"
#include "worker/kernels/gpu/runtime.h"
#include "worker/kernels/operands.h"

namespace tessera::kernels {
namespace {

// Each is followed by the library's number for it.
constexpr std::string_view kLibraryWay = "cublaslt-";
constexpr std::string_view kWholeConvWay = "cudnn-whole-";  // With the bias and the residual.
constexpr std::string_view kBareConvWay = "cudnn-bare-";    // Those take a second pass.

std::string Describe(const gpu::Product& product) {
  constexpr std::array kActivations = {"", " silu", " gelu", " tanh-gelu", " quick-gelu", " geglu"};
  const gpu::Window& window = product.window;
  std::string text = NameOf(product.element) + (product.is_fp8() ? " fp8 " : " ");
  text += window.side == 0 ? "linear "
          : window.upsamples
              ? "upsampling "
              : "conv" + std::to_string(window.side) + "/" + std::to_string(window.stride) + " ";
  text += std::to_string(RoundedCount(product.rows)) + "x" + std::to_string(product.in) + ">" +
          std::to_string(product.out) + kActivations.at(static_cast<size_t>(product.activation));
  if (product.bias != nullptr) text += " bias";
  if (product.gate.data != nullptr) text += " gate";
  if (product.residual != nullptr) text += " residual";
  return text;
}

// The tensor whose dtype the result has, or an undefined one if no kernel takes these operands.
at::Tensor ResultLike(const ScaledTensor& x, const ScaledTensor& weight, const at::Tensor& bias,
                      const at::Tensor& residual, const at::Tensor& gate) {
  const at::Tensor& like = x.is_fp8() ? bias : x.values;
  const bool fits = like.defined() && AreAlike(like, {bias, residual, gate}) &&
                    x.is_fp8() == weight.is_fp8() && x.values.dtype() == weight.values.dtype() &&
                    x.values.device() == weight.values.device() && x.values.numel() > 0 &&
                    weight.values.numel() > 0 && weight.values.size(1) == x.values.size(-1);
  return fits ? like : at::Tensor();
}

gpu::Window WindowOver(const at::Tensor& x, int64_t side, int64_t stride, at::IntArrayRef padding) {
  return {.side = side,
          .stride = stride,
          .top = padding[0],
          .left = padding[1],
          .batch = x.size(0),
          .height = x.size(1),
          .width = x.size(2),
          .out_height = (x.size(1) + 2 * padding[0] - side) / stride + 1,
          .out_width = (x.size(2) + 2 * padding[1] - side) / stride + 1};
}

bool FitsEngines(const gpu::Product& product, int64_t most_elements) {
  const gpu::Window& window = product.window;
  const int64_t inputs = window.batch * window.height * window.width * product.in;
  return product.element != gpu::Element::kFp32 && !product.is_fp8() && !window.upsamples &&
         product.bias != nullptr && std::max(inputs, product.rows * product.out) <= most_elements &&
         gpu::LibraryConvolves(product);
}

bool ConvolveInEngine(const gpu::Product& product, const std::string& way) {
  const int engine = std::stoi(way.substr(way.rfind('-') + 1));
  if (way.starts_with(kWholeConvWay)) return gpu::ConvolveInLibrary(product, engine);
  gpu::Product bare = product;
  bare.bias = bare.residual = nullptr;
  if (!gpu::ConvolveInLibrary(bare, engine)) return false;
  gpu::AddBias({.element = product.element,
                .rows = product.rows,
                .channels = product.out,
                .bias = product.bias,
                .residual = product.residual,
                .y = product.y},
               gpu::CurrentStream());
  return true;
}

}  // namespace

at::Tensor FusedOps::Multiply(gpu::Product product, at::IntArrayRef shape,
                              const at::TensorOptions& options, Plain plain) const {
  const c10::DeviceGuard on_device(options.device());
  const bool is_linear = product.window.side == 0;
  const bool has_tiles =
      Uses(is_linear ? Form::kHopperLinear : Form::kHopperConv) && gpu::hopper::Takes(product);
  // Its addition would come before the activation.
  const bool has_library = is_linear && Uses(Form::kLibraryLinear) && !product.is_fp8() &&
                           product.gate.data == nullptr && gpu::LibraryTakes(product) &&
                           (product.activation == Activation::kNone || !product.residual) &&
                           product.rows * std::max(product.in, 2 * product.out) <= most_elements();
  // Beside the tilings, the engines' plans are not worth the time that they add to a start.
  const bool has_engines =
      !is_linear && !has_tiles && Uses(Form::kLibraryConv) && FitsEngines(product, most_elements());
  if (!has_tiles && !has_library && !has_engines) return plain();

  const auto list = [&] {
    std::vector<Way> ways = has_tiles ? gpu::hopper::Tilings(product) : std::vector<Way>();
    const auto add = [&](std::string_view kind, int count) {
      for (int i = 0; i < count; ++i) ways.push_back({std::string(kind) + std::to_string(i)});
    };
    if (has_library) add(kLibraryWay, gpu::kLibraryAlgorithms);
    if (has_engines) add(kBareConvWay, gpu::kLibraryEngines);
    if (has_engines) add(kWholeConvWay, gpu::kLibraryEngines);
    ways.push_back({std::string(kPlainWay)});
    return ways;
  };
  at::Tensor y;
  const auto run = [&](const std::string& way) {
    y.reset();
    if (way == kPlainWay) {
      y = plain();
    } else if (way.starts_with(kLibraryWay)) {
      y = MultiplyInLibrary(product, std::stoi(way.substr(kLibraryWay.size())), shape, options);
    } else if (has_engines) {
      y = at::empty(shape, options);
      product.y = y.data_ptr();
      if (!ConvolveInEngine(product, way)) y.reset();
    } else {
      y = at::empty(shape, options);
      product.y = y.data_ptr();
      gpu::hopper::Multiply(product, way, gpu::CurrentStream());
    }
    return y.defined();
  };
  // Which ways there are depends on the addresses too.
  const char* offer = !has_tiles ? ", library" : has_library ? ", tiles, library" : ", tiles";
  return run(chooser_.Choose(Describe(product) + offer, list, run)) ? y : plain();
}

at::Tensor FusedOps::MultiplyInLibrary(gpu::Product product, int algorithm, at::IntArrayRef shape,
                                       const at::TensorOptions& options) const {
  const Activation activation = std::exchange(product.activation, Activation::kNone);
  std::vector<int64_t> product_shape = shape.vec();
  if (activation == Activation::kGeglu) product_shape.back() = product.out *= 2;
  at::Tensor y = at::empty(product_shape, options);
  product.y = y.data_ptr();
  return gpu::MultiplyInLibrary(product, algorithm) ? Activate(std::move(y), activation)
                                                    : at::Tensor();
}

at::Tensor FusedOps::Linear(const ScaledTensor& x, const ScaledTensor& weight,
                            const at::Tensor& bias, Activation activation,
                            const at::Tensor& residual, const at::Tensor& gate,
                            const at::Tensor& out) const {
  const auto plain = [&] {
    return AtenOps::Linear(x, weight, bias, activation, residual, gate, out);
  };
  if (out.defined() || activation == Activation::kSwiglu) return plain();
  const at::Tensor like = ResultLike(x, weight, bias, residual, gate);
  const int64_t halves = activation == Activation::kGeglu ? 2 : 1;
  if (!like.defined() || weight.values.dim() != 2 || !weight.values.is_contiguous() ||
      weight.values.size(0) % halves != 0) {
    return plain();
  }
  const at::DimVector shape = WithChannels(x.values, weight.values.size(0) / halves);
  const at::Tensor dense_x = x.values.contiguous();
  const at::Tensor dense_bias = Dense(bias, weight.values.size(0));
  const at::Tensor dense_residual = Dense(residual, shape);
  const at::Tensor gates = DenseRows(gate, shape[0], shape.back());
  const at::Tensor x_scales = Dense(x.scales, WithChannels(x.values, 1));
  const at::Tensor weight_scales = Dense(weight.scales, {weight.values.size(0), 1});
  return Multiply({.element = ElementOf(like),
                   .rows = RowsOf(dense_x),
                   .in = dense_x.size(-1),
                   .out = shape.back(),
                   .activation = activation,
                   .x = DataOf(dense_x),
                   .weight = DataOf(weight.values),
                   .x_scales = FloatsOf(x_scales),
                   .weight_scales = FloatsOf(weight_scales),
                   .bias = DataOf(dense_bias),
                   .gate = PerSampleOf(gates),
                   .sample_rows = RowsOf(dense_x) / shape[0],
                   .residual = DataOf(dense_residual)},
                  shape, like.options(), plain);
}

at::Tensor FusedOps::AddBias(at::Tensor y, const at::Tensor& bias,
                             const at::Tensor& residual) const {
  const c10::DeviceGuard on_device(y.device());
  const at::Tensor dense_bias = Dense(bias, y.size(-1));
  const at::Tensor dense_residual = Dense(residual, y.sizes());
  gpu::AddBias({.element = ElementOf(y),
                .rows = RowsOf(y),
                .channels = y.size(-1),
                .bias = DataOf(dense_bias),
                .residual = DataOf(dense_residual),
                .y = y.data_ptr()},
               gpu::CurrentStream());
  return y;
}

at::Tensor FusedOps::Conv2d(const ScaledTensor& x, const ScaledTensor& weight,
                            const at::Tensor& bias, int64_t stride, at::IntArrayRef padding,
                            const at::Tensor& residual) const {
  const at::Tensor like = ResultLike(x, weight, bias, residual, /*gate=*/{});
  const auto plain = [&] {
    if (!like.defined() || !bias.defined() || !Uses(Form::kEpilogue))
      return AtenOps::Conv2d(x, weight, bias, stride, padding, residual);
    const at::ScalarType dtype = like.scalar_type();
    return AddBias(AtenOps::Conv2d(x.Widened(dtype), weight.Widened(dtype), /*bias=*/{}, stride,
                                   padding, /*residual=*/{}),
                   bias, residual);
  };
  const at::Tensor& filter = weight.values;
  if (!like.defined() || x.values.dim() != 4 || filter.dim() != 4 ||
      filter.size(2) != filter.size(3) || !ChannelsLast(filter).is_contiguous() ||
      std::min(x.values.size(1) + 2 * padding[0], x.values.size(2) + 2 * padding[1]) <
          filter.size(2)) {
    return plain();
  }
  const gpu::Window window = WindowOver(x.values, filter.size(2), stride, padding);
  const at::DimVector shape = {window.batch, window.out_height, window.out_width, filter.size(0)};
  const at::Tensor dense_x = x.values.contiguous();
  const at::Tensor dense_bias = Dense(bias, filter.size(0));
  const at::Tensor dense_residual = Dense(residual, shape);
  const at::Tensor x_scale = Dense(x.scales, 1);
  const at::Tensor weight_scales = Dense(weight.scales, {filter.size(0), 1, 1, 1});
  return Multiply({.element = ElementOf(like),
                   .rows = shape[0] * shape[1] * shape[2],
                   .in = filter.size(1),
                   .out = filter.size(0),
                   .window = window,
                   .x = DataOf(dense_x),
                   .weight = DataOf(filter),
                   .x_scales = FloatsOf(x_scale),
                   .weight_scales = FloatsOf(weight_scales),
                   .bias = DataOf(dense_bias),
                   .residual = DataOf(dense_residual)},
                  shape, like.options(), plain);
}

// Our kernel's layout is that of gpu::Window. Along each axis, the transposed convolution's taps
// are, from the last, the first of each copy's two and then the second of each.
at::Tensor FusedOps::FoldUpsampling(const at::Tensor& weight) const {
  at::Tensor spread = AtenOps::FoldUpsampling(weight);
  if (!Uses(Form::kHopperConv) || weight.element_size() != 2) return spread;
  return spread.flip({2, 3})
      .reshape({weight.size(1), weight.size(0), 2, 2, 2, 2})
      .permute({3, 5, 1, 2, 4, 0})
      .contiguous();
}

at::Tensor FusedOps::UpsampledConv2d(const at::Tensor& x, const at::Tensor& folded,
                                     const at::Tensor& bias) const {
  const bool is_alike = AreAlike(x, {folded, bias});
  const auto plain = [&] {
    const at::Tensor spread =
        folded.dim() == 4 ? folded
                          : ChannelsFirst(folded.permute({5, 3, 0, 4, 1, 2})
                                              .reshape({folded.size(5), 4, 4, folded.size(2)})
                                              .flip({1, 2}));
    if (!is_alike || !bias.defined() || !Uses(Form::kEpilogue))
      return AtenOps::UpsampledConv2d(x, spread, bias);
    return AddBias(AtenOps::UpsampledConv2d(x, spread, /*bias=*/{}), bias, /*residual=*/{});
  };
  if (!is_alike || folded.dim() == 4 || folded.size(5) != x.size(3)) return plain();
  gpu::Window window = WindowOver(x, /*side=*/3, /*stride=*/1, {1, 1});
  window.upsamples = true;
  const at::Tensor dense_x = x.contiguous();
  const at::Tensor dense_bias = Dense(bias, folded.size(2));
  return Multiply({.element = ElementOf(x),
                   .rows = RowsOf(x),
                   .in = x.size(3),
                   .out = folded.size(2),
                   .window = window,
                   .x = DataOf(dense_x),
                   .weight = DataOf(folded),
                   .bias = DataOf(dense_bias)},
                  {x.size(0), 2 * x.size(1), 2 * x.size(2), folded.size(2)}, x.options(), plain);
}

}  // namespace tessera::kernels
