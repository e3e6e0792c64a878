// A row's encoding is its groups' minima, then their scales, both fp32, then the levels, with the
// earlier ones in a byte's lower bits.
#include "worker/comm/codec.h"

#include <limits>

#include <c10/util/accumulate.h>

#include "common/layout.h"

namespace tessera::comm {
namespace {

int64_t GroupsOf(int64_t values) { return (values + kWireGroup - 1) / kWireGroup; }

// Where each of a byte's levels starts.
at::Tensor BitOffsets(int bits, at::Device device) {
  return at::arange(0, 8, bits, at::dtype(at::kByte).device(device));
}

// Uniform from -1/2 to 1/2 for each of [rows, groups, values]. A draw for each would be the codec's
// slowest part. The fraction of a group's draw plus a place's is as uniform, and any two are
// independent, so a sum of their errors has the same variance.
at::Tensor Dither(const at::Tensor& groups, const at::Generator& generator) {
  const int64_t rows = groups.size(0);
  const at::Tensor of_groups = at::rand({rows, groups.size(1), 1}, generator, groups.options());
  const at::Tensor of_places = at::rand({rows, 1, kWireGroup}, generator, groups.options());
  return (of_groups + of_places).frac_().sub_(0.5);
}

}  // namespace

at::Tensor Codec::Encode(const at::Tensor& x) const { return Quantise(x, std::nullopt); }

at::Tensor Codec::EncodeChange(const at::Tensor& change) const {
  // The span at which four even levels fit a normal distribution best.
  constexpr double kTwoBitDeviations = 1.5;
  return Quantise(change, wire_ == Wire::kInt2 ? std::optional(kTwoBitDeviations) : std::nullopt);
}

at::Tensor Codec::EncodeUnbiased(const at::Tensor& x, const at::Generator& generator) const {
  return Quantise(x, std::nullopt, generator);
}

at::Tensor Codec::Quantise(const at::Tensor& x, std::optional<double> deviations,
                           const std::optional<at::Generator>& dither) const {
  if (!is_lossy()) return x;
  if (x.numel() == 0) return Buffer(x.sizes(), x.options());
  const int bits = static_cast<int>(wire_);
  const at::Tensor rows = x.flatten(1).to(at::kFloat);
  const int64_t values = rows.size(1);
  // The last value fills the last group, as it widens no range.
  const at::Tensor filler = rows.slice(1, -1).expand({-1, GroupsOf(values) * kWireGroup - values});
  const at::Tensor groups = at::cat({rows, filler}, 1).unflatten(1, {-1, kWireGroup});

  at::Tensor least = groups.amin(2, /*keepdim=*/true);
  at::Tensor most = groups.amax(2, /*keepdim=*/true);
  if (deviations) {
    const auto [deviation, mean] = at::std_mean(groups, {2}, /*unbiased=*/false, /*keepdim=*/true);
    least = at::maximum(least, mean.sub(deviation, *deviations));
    most = at::minimum(most, mean.add(deviation, *deviations));
  }
  const int top_level = (1 << bits) - 1;
  const at::Tensor scale =
      ((most - least) / top_level).clamp_min(std::numeric_limits<float>::min());
  const at::Tensor exact = (groups - least).div_(scale);
  if (dither) exact.add_(Dither(exact, *dither));
  const at::Tensor levels =
      exact.round_().clamp_(0, top_level).flatten(1).unflatten(1, {-1, 8 / bits});
  at::Tensor sums = levels.select(2, 0);
  for (int i = 1; i < 8 / bits; ++i) sums = sums.add(levels.select(2, i), 1 << (i * bits));
  const at::Tensor packed = sums.to(at::kByte);
  const at::Tensor ranges = at::cat({least, scale}, 1).flatten(1).view(at::kByte);
  return at::cat({ranges, packed.narrow(1, 0, (values * bits + 7) / 8)}, 1);
}

at::Tensor Codec::Buffer(at::IntArrayRef shape, const at::TensorOptions& options) const {
  if (!is_lossy()) return at::empty(shape, options);
  const int64_t values = c10::multiply_integers(shape.slice(1));
  return at::empty({shape[0], WireBytes(wire_, values, 0)}, options.dtype(at::kByte));
}

at::Tensor Codec::Decode(const at::Tensor& encoded, at::IntArrayRef shape,
                         at::ScalarType dtype) const {
  if (!is_lossy()) return encoded;
  if (encoded.numel() == 0) return at::empty(shape, encoded.options().dtype(dtype));
  const int bits = static_cast<int>(wire_);
  const int64_t values = c10::multiply_integers(shape.slice(1));
  const int64_t groups = GroupsOf(values);
  const int64_t range_bytes = groups * 2 * int64_t{sizeof(float)};

  const at::Tensor ranges = encoded.narrow(1, 0, range_bytes)
                                .clone(at::MemoryFormat::Contiguous)
                                .view(at::kFloat)
                                .view({-1, 2, groups, 1});
  at::Tensor levels = encoded.slice(1, range_bytes)
                          .unsqueeze(2)
                          .bitwise_right_shift(BitOffsets(bits, encoded.device()))
                          .bitwise_and((1 << bits) - 1)
                          .flatten(1);
  levels = at::constant_pad_nd(levels, {0, groups * kWireGroup - levels.size(1)});
  const at::Tensor decoded =
      at::addcmul(ranges.select(1, 0), levels.view({-1, groups, kWireGroup}), ranges.select(1, 1));
  return decoded.flatten(1).narrow(1, 0, values).to(dtype).contiguous().view(shape);
}

}  // namespace tessera::comm
