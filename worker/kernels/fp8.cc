#include "worker/kernels/fp8.h"

#include <optional>

namespace tessera::kernels {
namespace {

at::Tensor Fp8Product(const Fp8Matrix& x, const Fp8Matrix& weight, const at::Tensor& bias,
                      at::ScalarType dtype) {
  if (x.values.is_cuda()) {
    return at::_scaled_mm(x.values, weight.values.t(), x.scales, weight.scales.view({1, -1}), bias,
                          /*scale_result=*/std::nullopt, dtype, /*use_fast_accum=*/true);
  }
  const auto widen = [](const Fp8Matrix& matrix) {
    return matrix.values.to(at::kFloat) * matrix.scales;
  };
  return at::linear(widen(x), widen(weight), bias.to(at::kFloat)).to(dtype);
}

}  // namespace

at::Tensor Fp8Linear(const at::Tensor& x, const Fp8Matrix& weight, const at::Tensor& bias,
                     Activation activation, const at::Tensor& residual) {
  const at::Tensor product =
      Fp8Product(QuantiseRows(x.flatten(0, -2).contiguous()), weight, bias, x.scalar_type());
  const at::Tensor y = Activate(product, activation).unflatten(0, x.sizes().slice(0, x.dim() - 1));
  return residual.defined() ? y.add_(residual) : y;
}

}  // namespace tessera::kernels
