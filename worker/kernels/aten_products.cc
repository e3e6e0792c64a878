// Linear layers and convolutions in plain ATen.
#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include <c10/core/GradMode.h>

#include "worker/kernels/aten_ops.h"

namespace tessera::kernels {
namespace {

// x weight' + bias, of matrices, in `out` if that is defined. For 4 to 15 rows, such as the next
// tokens of a few texts, MKL takes time as if it read the weight once for every three rows. Given
// blocks of the weight that stay in the cache, it needs as little as half of that.
at::Tensor MatrixProduct(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                         at::Tensor out) {
  if (out.defined()) return at::linear_out(out, x, weight, bias);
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

at::Tensor Fp8Product(const ScaledTensor& x, const ScaledTensor& weight, const at::Tensor& bias,
                      at::Tensor out) {
  if (x.values.is_cuda()) {
    if (!out.defined()) out = bias.new_empty({x.values.size(0), weight.values.size(0)});
    if (out.numel() == 0) return out;
    // One sample's scales may start anywhere among the batch's.
    const bool is_aligned = reinterpret_cast<uintptr_t>(x.scales.const_data_ptr()) % 16 == 0;
    return at::_scaled_mm_out(out, x.values, weight.values.t(),
                              is_aligned ? x.scales : x.scales.clone(), weight.scales.view({1, -1}),
                              bias, /*scale_result=*/std::nullopt, bias.scalar_type(),
                              /*use_fast_accum=*/true);
  }
  const at::ScalarType wide = at::promote_types(bias.scalar_type(), at::kFloat);
  const at::Tensor y = at::linear(x.Widened(wide), weight.Widened(wide), bias.to(wide));
  return out.defined() ? out.copy_(y) : y.to(bias.scalar_type());
}

// A result of `shape` of which rows(sample, first, end) makes some rows of one sample. Each of
// those rows stands for `row_elements` in the largest tensor that goes into them.
template <typename Rows>
at::Tensor InStrips(at::IntArrayRef shape, int64_t row_elements, int64_t most_elements,
                    const Rows& rows) {
  // Half leaves room for the rows around a strip. An even height keeps a doubled row together.
  const int64_t height = std::max<int64_t>(most_elements / 4 / row_elements, 1) * 2;
  at::Tensor y;
  for (int64_t sample = 0; sample < shape[0]; ++sample) {
    for (int64_t first = 0; first < shape[1]; first += height) {
      const at::Tensor strip = rows(sample, first, std::min(first + height, shape[1]));
      if (!y.defined()) y = strip.new_empty(shape);
      y.narrow(0, sample, 1).narrow(1, first, strip.size(1)).copy_(strip);
    }
  }
  return y;
}

// Rows [first, end) of one sample, with zeros for those outside the image.
at::Tensor PaddedRows(const at::Tensor& x, int64_t sample, int64_t first, int64_t end) {
  const int64_t above = std::max<int64_t>(-first, 0);
  const int64_t below = std::max<int64_t>(end - x.size(1), 0);
  const at::Tensor rows = x.narrow(0, sample, 1).slice(1, first + above, end - below);
  return above + below == 0 ? rows : at::constant_pad_nd(rows, {0, 0, 0, 0, above, below});
}

// Along `dim`, the taps a, b, c become c, b + c, a + b, a: what a pixel gives to the four outputs
// from the one before its two copies to the one after.
at::Tensor SpreadTaps(const at::Tensor& filter, int64_t dim) {
  const std::vector<at::Tensor> taps = filter.unbind(dim);
  return at::stack({taps[2], taps[1] + taps[2], taps[0] + taps[1], taps[0]}, dim);
}

}  // namespace

at::Tensor AtenOps::Linear(const ScaledTensor& x, const ScaledTensor& weight,
                           const at::Tensor& bias, Activation activation,
                           const at::Tensor& residual, const at::Tensor& gate,
                           const at::Tensor& out) const {
  // FLUX.1's modulations, joined, are that large. Each part keeps the multiple that fp8 needs.
  if (const int64_t half = weight.values.size(0) / 32 * 16;
      half > 0 && weight.values.numel() > most_elements_) {
    const auto part = [&](int64_t first, int64_t end) {
      const auto of = [&](const at::Tensor& all) {
        return all.defined() ? all.slice(0, first, end) : all;
      };
      return AtenOps::Linear(x, {of(weight.values), of(weight.scales)}, of(bias), Activation::kNone,
                             {}, {}, {});
    };
    return ApplyEpilogue(at::cat({part(0, half), part(half, weight.values.size(0))}, -1),
                         activation, residual, gate, out);
  }
  // As a matrix, so that the bias always goes into the product's epilogue.
  const at::Tensor rows = x.values.flatten(0, -2);
  const auto multiply = [&](const auto& some_of, const at::Tensor& into) {
    return x.is_fp8()
               ? Fp8Product({some_of(rows), some_of(x.scales.reshape({-1, 1}))}, weight, bias, into)
               : MatrixProduct(some_of(rows), weight.values, bias, into);
  };
  const auto whole = [](const at::Tensor& all) { return all; };
  const int64_t widest = std::max(weight.values.size(0), weight.values.size(1));
  const bool fits = rows.size(0) * widest <= most_elements_;
  if (out.defined() && out.is_contiguous() && fits && activation == Activation::kNone &&
      !residual.defined() && !gate.defined() && !c10::GradMode::is_enabled()) {
    multiply(whole, out.view({rows.size(0), weight.values.size(0)}));
    return out;
  }
  const at::Tensor product =
      fits ? multiply(whole, {})
           : InStrips({1, rows.size(0), weight.values.size(0)}, widest, most_elements_,
                      [&](int64_t /*sample*/, int64_t first, int64_t end) {
                        return multiply(
                                   [&](const at::Tensor& all) { return all.slice(0, first, end); },
                                   {})
                            .unsqueeze(0);
                      })[0];
  return ApplyEpilogue(product.unflatten(0, x.values.sizes().slice(0, x.values.dim() - 1)),
                       activation, residual, gate, out);
}

at::Tensor AtenOps::ApplyEpilogue(at::Tensor product, Activation activation,
                                  const at::Tensor& residual, const at::Tensor& gate,
                                  const at::Tensor& out) const {
  at::Tensor y = AtenOps::Activate(std::move(product), activation);
  if (gate.defined() && residual.defined()) {
    y = at::addcmul(residual, y, PerSample(gate, y));
  } else if (gate.defined()) {
    y.mul_(PerSample(gate, y));
  } else if (residual.defined()) {
    y.add_(residual);
  }
  return out.defined() ? out.copy_(y) : y;
}

ScaledTensor AtenOps::QuantisedLinear(const ScaledTensor& x, const ScaledTensor& weight,
                                      const at::Tensor& bias, Activation activation) const {
  return QuantiseRows(
      Linear(x, weight, bias, activation, /*residual=*/{}, /*gate=*/{}, /*out=*/{}));
}

at::Tensor AtenOps::Conv2d(const ScaledTensor& x, const ScaledTensor& weight,
                           const at::Tensor& bias, int64_t stride, at::IntArrayRef padding,
                           const at::Tensor& residual) const {
  const at::ScalarType dtype = (x.is_fp8() ? bias : x.values).scalar_type();
  const at::Tensor input = x.Widened(dtype);
  const at::Tensor filter = weight.Widened(dtype);
  const auto convolve = [&](const at::Tensor& rows, int64_t padded_rows) {
    return ChannelsLast(
               at::conv2d(ChannelsFirst(rows), filter, bias, stride, {padded_rows, padding[1]}))
        .contiguous();
  };
  const auto length = [&](int dim) {
    return (input.size(dim) + 2 * padding[dim - 1] - filter.size(dim + 1)) / stride + 1;
  };
  const int64_t row_elements =
      std::max(stride * input.size(2) * input.size(3), length(2) * filter.size(0));
  const at::Tensor y =
      std::max(input.numel(), input.size(0) * length(1) * row_elements) <= most_elements_
          ? convolve(input, padding[0])
          : InStrips({input.size(0), length(1), length(2), filter.size(0)}, row_elements,
                     most_elements_, [&](int64_t sample, int64_t first, int64_t end) {
                       const int64_t past_last = (end - 1) * stride - padding[0] + filter.size(2);
                       return convolve(
                           PaddedRows(input, sample, first * stride - padding[0], past_last), 0);
                     });
  return residual.defined() ? y.add_(residual) : y;
}

at::Tensor AtenOps::UpsampleNearest(const at::Tensor& x, int64_t height, int64_t width) const {
  const auto upsample = [&](const at::Tensor& rows, int64_t count) {
    return ChannelsLast(at::upsample_nearest2d(ChannelsFirst(rows), {count, width})).contiguous();
  };
  const int64_t row_elements = width * x.size(3);
  if (x.size(0) * height * row_elements <= most_elements_) return upsample(x, height);
  return InStrips({x.size(0), height, width, x.size(3)}, row_elements, most_elements_,
                  [&](int64_t sample, int64_t first, int64_t end) {
                    return upsample(PaddedRows(x, sample, first / 2, (end + 1) / 2), end - first);
                  });
}

at::Tensor AtenOps::FoldUpsampling(const at::Tensor& weight) const {
  const at::Tensor taps = weight.permute({1, 2, 3, 0}).contiguous();
  // In fp32, so that a sum of four is rounded once.
  const at::Tensor wide = taps.to(at::promote_types(taps.scalar_type(), at::kFloat));
  return ChannelsFirst(SpreadTaps(SpreadTaps(wide, 1), 2).to(taps.scalar_type()));
}

at::Tensor AtenOps::UpsampledConv2d(const at::Tensor& x, const at::Tensor& folded,
                                    const at::Tensor& bias) const {
  const auto convolve = [&](const at::Tensor& rows, int64_t cropped_rows) {
    return ChannelsLast(at::conv_transpose2d(ChannelsFirst(rows), folded, bias, /*stride=*/2,
                                             {cropped_rows, 1}))
        .contiguous();
  };
  const int64_t row_elements = 2 * x.size(2) * std::max(x.size(3), folded.size(1));
  if (x.size(0) * 2 * x.size(1) * row_elements <= most_elements_) return convolve(x, 1);
  return InStrips({x.size(0), 2 * x.size(1), 2 * x.size(2), folded.size(1)}, row_elements,
                  most_elements_, [&](int64_t sample, int64_t first, int64_t end) {
                    return convolve(PaddedRows(x, sample, first / 2 - 1, end / 2 + 1), 3);
                  });
}

}  // namespace tessera::kernels
