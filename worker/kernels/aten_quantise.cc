// Quantisation, to fp8 and to levels, in plain ATen.
#include <limits>

#include "worker/kernels/aten_ops.h"
#include "worker/kernels/gpu/kernels.h"

namespace tessera::kernels {
namespace {

int64_t GroupsOf(int64_t values) { return (values + kLevelGroup - 1) / kLevelGroup; }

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
  const at::Tensor of_places = at::rand({rows, 1, kLevelGroup}, generator, groups.options());
  return (of_groups + of_places).frac_().sub_(0.5);
}

}  // namespace

at::Tensor ScaledTensor::Widened(at::ScalarType dtype) const {
  if (!is_fp8()) return values;
  // In place, a factor in fp32 needs no copy of that width.
  return values.to(dtype).mul_(scales);
}

ScaledTensor AtenOps::QuantiseRows(const at::Tensor& x) const {
  const at::Tensor largest =
      at::linalg_vector_norm(x, std::numeric_limits<double>::infinity(), -1, /*keepdim=*/true,
                             at::promote_types(x.scalar_type(), at::kFloat));
  const at::Tensor scales =
      (largest.to(at::kFloat) / gpu::kLargestFp8).clamp_min_(gpu::kLeastFp8Scale);
  return {(x * scales.reciprocal())
              .to(at::kFloat8_e4m3fn, /*non_blocking=*/false, /*copy=*/false,
                  at::MemoryFormat::Contiguous),
          scales};
}

at::Tensor AtenOps::EncodeLevels(const at::Tensor& x, const LevelRule& rule) const {
  const auto& [bits, deviations, dither] = rule;
  const at::Tensor rows = x.to(at::kFloat);
  const int64_t values = rows.size(1);
  // The last value fills the last group, as it widens no range.
  const at::Tensor filler = rows.slice(1, -1).expand({-1, GroupsOf(values) * kLevelGroup - values});
  const at::Tensor groups = at::cat({rows, filler}, 1).unflatten(1, {-1, kLevelGroup});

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

at::Tensor AtenOps::DecodeLevels(const at::Tensor& encoded, int bits, int64_t values,
                                 at::ScalarType dtype) const {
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
  levels = at::constant_pad_nd(levels, {0, groups * kLevelGroup - levels.size(1)});
  const at::Tensor decoded =
      at::addcmul(ranges.select(1, 0), levels.view({-1, groups, kLevelGroup}), ranges.select(1, 1));
  return decoded.flatten(1).narrow(1, 0, values).to(dtype).contiguous();
}

}  // namespace tessera::kernels
