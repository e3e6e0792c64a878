// Convolutions, each in the fastest of its ways: a tiling of our own kernel, an engine of cuDNN, or
// the plain one.
#include <string>

#include <c10/core/DeviceGuard.h>

#include "worker/kernels/fused_ops.h"
#include "worker/kernels/gpu/hopper/product.h"
#include "worker/kernels/gpu/runtime.h"
#include "worker/kernels/operands.h"
#include "worker/kernels/product_ways.h"

namespace tessera::kernels {
namespace {

// Each is followed by the library's number for it.
constexpr std::string_view kWholeConvWay = "cudnn-whole-";  // With the bias and the residual.
constexpr std::string_view kBareConvWay = "cudnn-bare-";    // Those take a second pass.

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

at::Tensor FusedOps::Convolve(gpu::Product product, at::IntArrayRef shape,
                              const at::TensorOptions& options, Plain plain) const {
  const c10::DeviceGuard on_device(options.device());
  const bool has_tiles = Uses(Form::kHopperConv) && gpu::hopper::Takes(product);
  // Beside the tilings, the engines' plans are not worth the time that they add to a start.
  const bool has_engines =
      !has_tiles && Uses(Form::kLibraryConv) && FitsEngines(product, most_elements());
  if (!has_tiles && !has_engines) return plain();

  const auto list = [&] {
    std::vector<Way> ways = has_tiles ? gpu::hopper::Tilings(product) : std::vector<Way>();
    for (const std::string_view kind : {kBareConvWay, kWholeConvWay}) {
      for (int i = 0; has_engines && i < gpu::kLibraryEngines; ++i)
        ways.push_back({std::string(kind) + std::to_string(i)});
    }
    ways.push_back({std::string(kPlainWay)});
    return ways;
  };
  at::Tensor y;
  const auto run = [&](const std::string& way) {
    y.reset();
    y = way == kPlainWay ? plain() : at::empty(shape, options);
    if (way == kPlainWay) return true;
    product.y = y.data_ptr();
    if (has_engines) return ConvolveInEngine(product, way);
    gpu::hopper::Multiply(product, way, gpu::CurrentStream());
    return true;
  };
  return run(chooser_.Choose(Describe(product, has_tiles, has_engines), list, run)) ? y : plain();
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
  return Convolve({.element = ElementOf(like),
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
  return Convolve({.element = ElementOf(x),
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
