#include "worker/kernels/shape_ops.h"

#include <limits>
#include <vector>

namespace tessera::kernels {
namespace {

at::Tensor WithWidth(const at::Tensor& x, int64_t channels, at::ScalarType dtype) {
  std::vector<int64_t> sizes = x.sizes().vec();
  sizes.back() = channels;
  return x.new_empty(sizes, dtype);
}

// A product in fp8 takes its result's dtype from the bias.
at::ScalarType ResultType(const ScaledTensor& x, const at::Tensor& bias) {
  return (x.is_fp8() ? bias : x.values).scalar_type();
}

class ShapeOps final : public AtenOps {
 public:
  ShapeOps() : AtenOps(std::numeric_limits<int64_t>::max()) {}

  void CopyAll(std::span<const Copy> /*copies*/) const override {}

  at::Tensor Activate(at::Tensor x, Activation activation) const override {
    return IsGated(activation) ? WithWidth(x, x.size(-1) / 2, x.scalar_type()) : x;
  }

  at::Tensor Linear(const ScaledTensor& x, const ScaledTensor& weight, const at::Tensor& bias,
                    Activation activation, const at::Tensor& /*residual*/,
                    const at::Tensor& /*gate*/, const at::Tensor& out) const override {
    if (out.defined()) return out;
    return Activate(WithWidth(x.values, weight.values.size(0), ResultType(x, bias)), activation);
  }

  at::Tensor ApplyEpilogue(at::Tensor product, Activation activation,
                           const at::Tensor& /*residual*/, const at::Tensor& /*gate*/,
                           const at::Tensor& out) const override {
    return out.defined() ? out : Activate(product, activation);
  }

  at::Tensor Conv2d(const ScaledTensor& x, const ScaledTensor& weight, const at::Tensor& bias,
                    int64_t stride, at::IntArrayRef padding,
                    const at::Tensor& /*residual*/) const override {
    const auto length = [&](int dim) {
      return (x.values.size(dim) + 2 * padding[dim - 1] - weight.values.size(dim + 1)) / stride + 1;
    };
    return x.values.new_empty({x.values.size(0), length(1), length(2), weight.values.size(0)},
                              ResultType(x, bias));
  }

  at::Tensor FoldUpsampling(const at::Tensor& weight) const override {
    return weight.new_empty({weight.size(1), weight.size(0), 4, 4});
  }

  at::Tensor UpsampledConv2d(const at::Tensor& x, const at::Tensor& folded,
                             const at::Tensor& /*bias*/) const override {
    return x.new_empty({x.size(0), 2 * x.size(1), 2 * x.size(2), folded.size(1)});
  }

  at::Tensor Attention(const at::Tensor& query, const at::Tensor& /*key_value*/,
                       int64_t /*head_size*/, bool /*causal*/,
                       const at::Tensor& /*key_bias*/) const override {
    return query;
  }

  ScaledTensor LayerNorm(const at::Tensor& x, const at::Tensor& /*weight*/,
                         const at::Tensor& /*bias*/, double /*epsilon*/,
                         Precision precision) const override {
    return precision == Precision::kFp8 ? QuantiseRows(x) : x;
  }

  ScaledTensor ModulatedNorm(const at::Tensor& x, const Modulation& /*modulation*/,
                             Precision precision) const override {
    return precision == Precision::kFp8 ? QuantiseRows(x) : x;
  }

  at::Tensor AddNormalised(const at::Tensor& /*residual*/, const at::Tensor& x,
                           const at::Tensor& /*weight*/, double /*epsilon*/,
                           const at::Tensor& /*gate*/) const override {
    return x;
  }

  void NormaliseHeads(const at::Tensor& /*qk*/, const at::Tensor& /*query_weight*/,
                      const at::Tensor& /*key_weight*/, double /*epsilon*/,
                      const at::Tensor& /*rope*/) const override {}

  void NormaliseQk(const at::Tensor& /*x*/, const at::Tensor& /*weight*/, double /*epsilon*/,
                   const at::Tensor& /*rope*/) const override {}

  ScaledTensor GroupNorm(const at::Tensor& x, const GroupNormParameters& parameters,
                         const GroupNormFusion& fusion,
                         const BandMoments& /*bands*/) const override {
    if (fusion.precision == Precision::kSame) return x;
    return {x.new_empty(x.sizes(), at::kFloat8_e4m3fn), parameters.fp8_scale};
  }

  void GroupMoments(const at::Tensor& /*x*/, const at::Tensor& /*shift*/,
                    const BandMoments& /*bands*/) const override {}

  ScaledTensor QuantiseRows(const at::Tensor& x) const override {
    return {x.new_empty(x.sizes(), at::kFloat8_e4m3fn), WithWidth(x, 1, at::kFloat)};
  }

  at::Tensor EncodeLevels(const at::Tensor& x, const LevelRule& rule) const override {
    return WithWidth(x, LevelBytes(x.size(1), rule.bits), at::kByte);
  }

  at::Tensor DecodeLevels(const at::Tensor& encoded, int /*bits*/, int64_t values,
                          at::ScalarType dtype) const override {
    return WithWidth(encoded, values, dtype);
  }
};

}  // namespace

const AtenOps& ShapeOnlyOps() {
  static const ShapeOps kOps;
  return kOps;
}

}  // namespace tessera::kernels
