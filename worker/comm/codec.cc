#include "worker/comm/codec.h"

#include <c10/util/accumulate.h>

#include "common/topology/layout.h"
#include "worker/kernels/ops.h"

namespace tessera::comm {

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
  return kernels::EncodeLevels(x.flatten(1), {static_cast<int>(wire_), deviations, dither});
}

at::Tensor Codec::Buffer(at::IntArrayRef shape, const at::TensorOptions& options) const {
  if (!is_lossy()) return at::empty(shape, options);
  const int64_t values = c10::multiply_integers(shape.slice(1));
  return at::empty({shape[0], kernels::LevelBytes(values, static_cast<int>(wire_))},
                   options.dtype(at::kByte));
}

at::Tensor Codec::Decode(const at::Tensor& encoded, at::IntArrayRef shape,
                         at::ScalarType dtype) const {
  if (!is_lossy()) return encoded;
  if (encoded.numel() == 0) return at::empty(shape, encoded.options().dtype(dtype));
  const int64_t values = c10::multiply_integers(shape.slice(1));
  return kernels::DecodeLevels(encoded, static_cast<int>(wire_), values, dtype).view(shape);
}

}  // namespace tessera::comm
