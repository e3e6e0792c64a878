#include "worker/kernels/product_ways.h"

#include <array>

#include "worker/kernels/operands.h"
#include "worker/kernels/way.h"

namespace tessera::kernels {

std::string Describe(const gpu::Product& product, bool has_tiles, bool has_library) {
  constexpr std::array kActivations = {"",       " silu",  " gelu", " tanh-gelu", " quick-gelu",
                                       " geglu", " swiglu"};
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
  return text + (has_tiles ? ", tiles" : "") + (has_library ? ", library" : "");
}

at::Tensor ResultLike(const ScaledTensor& x, const ScaledTensor& weight, const at::Tensor& bias,
                      const at::Tensor& residual, const at::Tensor& gate) {
  const at::Tensor& like = x.is_fp8() ? bias : x.values;
  const bool fits = like.defined() && AreAlike(like, {bias, residual, gate}) &&
                    x.is_fp8() == weight.is_fp8() && x.values.dtype() == weight.values.dtype() &&
                    x.values.device() == weight.values.device() && x.values.numel() > 0 &&
                    weight.values.numel() > 0 && weight.values.size(1) == x.values.size(-1);
  return fits ? like : at::Tensor();
}

}  // namespace tessera::kernels
