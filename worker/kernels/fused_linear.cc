// Linear layers, each in the fastest of its ways: a tiling of our own kernel, an algorithm of
// cuBLASLt, or the plain one. What a way leaves undone takes one more pass.
#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include <c10/core/DeviceGuard.h>

#include "worker/kernels/fused_ops.h"
#include "worker/kernels/gpu/hopper/product.h"
#include "worker/kernels/gpu/runtime.h"
#include "worker/kernels/operands.h"
#include "worker/kernels/product_ways.h"

namespace tessera::kernels {
namespace {

constexpr std::string_view kLibraryWay = "cublaslt-";  // Followed by the algorithm's number.

// A product of this many rows takes longer than reading its weight does. So one for each sample
// costs less than gathering the samples would.
constexpr int64_t kLongRun = 256;

bool IsRun(const at::Tensor& x) { return x.defined() && !x.is_contiguous() && HasDenseSamples(x); }

// The product, if cuBLASLt can do all of it, or else the product as far as its bias.
gpu::Product LibrarysPart(gpu::Product product) {
  // Its residual comes before its GELU, which is only as good as 16 bits need.
  const bool activates = product.activation == Activation::kTanhGelu &&
                         product.residual == nullptr && product.element != gpu::Element::kFp32;
  if (product.gate.data == nullptr && (product.activation == Activation::kNone || activates))
    return product;
  product.out = product.outputs();
  product.activation = Activation::kNone;
  product.gate = {};
  product.residual = product.y = nullptr;
  return product;
}

}  // namespace

at::Tensor FusedOps::Linear(const ScaledTensor& x, const ScaledTensor& weight,
                            const at::Tensor& bias, Activation activation,
                            const at::Tensor& residual, const at::Tensor& gate,
                            const at::Tensor& out) const {
  const at::DimVector shape =
      WithChannels(x.values, weight.values.size(0) / (IsGated(activation) ? 2 : 1));
  const bool has_long_runs = (IsRun(x.values) || IsRun(residual)) && x.values.numel() > 0 &&
                             RowsOf(x.values) >= kLongRun * shape[0];
  if (!IsRun(out) && !has_long_runs)
    return Multiply({x, weight, bias, activation, residual, gate, out}).values;

  const at::Tensor like = x.is_fp8() ? bias : x.values;
  at::Tensor y = out.defined() ? out : like.new_empty(shape);
  TORCH_CHECK(y.sizes() == shape, "a product of ", at::IntArrayRef(shape), " does not fit in ",
              y.sizes());
  for (int64_t sample = 0; sample < shape[0]; ++sample) {
    const auto own = [&](const at::Tensor& all, at::IntArrayRef sizes) {
      return all.defined() ? all.expand(sizes).narrow(0, sample, 1) : all;
    };
    Multiply({{own(x.values, x.values.sizes()), own(x.scales, WithChannels(x.values, 1))},
              weight,
              bias,
              activation,
              own(residual, shape),
              own(gate, {shape[0], shape.back()}),
              own(y, shape)});
  }
  return y;
}

ScaledTensor FusedOps::QuantisedLinear(const ScaledTensor& x, const ScaledTensor& weight,
                                       const at::Tensor& bias, Activation activation) const {
  return Multiply({.x = x,
                   .weight = weight,
                   .bias = bias,
                   .activation = activation,
                   .precision = Precision::kFp8});
}

ScaledTensor FusedOps::Multiply(const LinearLayer& layer) const {
  const ScaledTensor& x = layer.x;
  const ScaledTensor& weight = layer.weight;
  const bool quantises = layer.precision == Precision::kFp8;
  // Each takes a way's result: with all but the quantising done, or only as far as the bias.
  const auto from_whole = [&](const at::Tensor& y) { return quantises ? QuantiseRows(y) : y; };
  const auto from_bare = [&](const at::Tensor& y) -> ScaledTensor {
    if (quantises) return ActivateAndQuantise(y, layer.activation);
    return ApplyEpilogue(y, layer.activation, layer.residual, layer.gate, layer.out);
  };
  const auto plain = [&]() -> ScaledTensor {
    if (quantises)
      return from_bare(AtenOps::Linear(x, weight, layer.bias, Activation::kNone, {}, {}, {}));
    return AtenOps::Linear(x, weight, layer.bias, layer.activation, layer.residual, layer.gate,
                           layer.out);
  };

  const at::Tensor like = ResultLike(x, weight, layer.bias, layer.residual, layer.gate);
  const int64_t halves = IsGated(layer.activation) ? 2 : 1;
  const at::DimVector shape = WithChannels(x.values, weight.values.size(0) / halves);
  if (!like.defined() || weight.values.dim() != 2 || !weight.values.is_contiguous() ||
      weight.values.size(0) % halves != 0 || !AreAlike(like, {layer.out}) ||
      (layer.out.defined() && (!HasShape(layer.out, shape) || !layer.out.is_contiguous()))) {
    return plain();
  }
  const c10::DeviceGuard on_device(like.device());
  const at::Tensor dense_x = x.values.contiguous();
  const at::Tensor dense_bias = Dense(layer.bias, weight.values.size(0));
  const at::Tensor dense_residual = Dense(layer.residual, shape);
  const at::Tensor gates = DenseRows(layer.gate, shape[0], shape.back());
  const at::Tensor x_scales = Dense(x.scales, WithChannels(x.values, 1));
  const at::Tensor weight_scales = Dense(weight.scales, {weight.values.size(0), 1});
  const gpu::Product product = {.element = ElementOf(like),
                                .rows = RowsOf(dense_x),
                                .in = dense_x.size(-1),
                                .out = shape.back(),
                                .activation = layer.activation,
                                .x = DataOf(dense_x),
                                .weight = DataOf(weight.values),
                                .x_scales = FloatsOf(x_scales),
                                .weight_scales = FloatsOf(weight_scales),
                                .bias = DataOf(dense_bias),
                                .gate = PerSampleOf(gates),
                                .sample_rows = RowsOf(dense_x) / shape[0],
                                .residual = DataOf(dense_residual),
                                .y = layer.out.defined() ? layer.out.data_ptr() : nullptr};
  const gpu::Product in_library = LibrarysPart(product);
  const bool has_tiles = Uses(Form::kHopperLinear) && gpu::hopper::Takes(product);
  const bool has_library = Uses(Form::kLibraryLinear) && !product.is_fp8() &&
                           gpu::LibraryTakes(in_library) &&
                           std::max({product.rows * product.in, product.rows * product.outputs(),
                                     weight.values.numel()}) <= most_elements();
  if (!has_tiles && !has_library) return plain();

  const auto list = [&] {
    std::vector<Way> ways = has_tiles ? gpu::hopper::Tilings(product) : std::vector<Way>();
    for (int i = 0; has_library && i < gpu::kLibraryAlgorithms; ++i)
      ways.push_back({std::string(kLibraryWay) + std::to_string(i)});
    ways.push_back({std::string(kPlainWay)});
    return ways;
  };
  ScaledTensor result;
  const auto run = [&](const std::string& way) {
    result = {};
    if (way == kPlainWay) {
      result = plain();
      return true;
    }
    const bool is_ours = !way.starts_with(kLibraryWay);
    gpu::Product part = is_ours ? product : in_library;
    const bool is_whole =
        part.activation == product.activation && part.gate.data == product.gate.data;
    const at::Tensor y =
        part.y != nullptr ? layer.out : like.new_empty(WithChannels(dense_x, part.out));
    part.y = y.data_ptr();
    if (is_ours) {
      gpu::hopper::Multiply(part, way, gpu::CurrentStream());
    } else if (!gpu::MultiplyInLibrary(part, std::stoi(way.substr(kLibraryWay.size())))) {
      return false;
    }
    result = is_whole ? from_whole(y) : from_bare(y);
    return true;
  };
  const std::string name =
      Describe(product, has_tiles, has_library) + (quantises ? ", to fp8" : "");
  return run(chooser_.Choose(name, list, run)) ? result : plain();
}

}  // namespace tessera::kernels
