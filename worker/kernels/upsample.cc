#include "worker/kernels/upsample.h"

#include <vector>

namespace tessera::kernels {
namespace {

// Along `dim`, the taps a, b, c become c, b + c, a + b, a: what a pixel gives to the four outputs
// from the one before its two copies to the one after.
at::Tensor SpreadTaps(const at::Tensor& filter, int64_t dim) {
  const std::vector<at::Tensor> taps = filter.unbind(dim);
  return at::stack({taps[2], taps[1] + taps[2], taps[0] + taps[1], taps[0]}, dim);
}

}  // namespace

at::Tensor UpsampledConv2d(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  // [in, 4, 4, out]. Made anew each time, since sharded weights come and go.
  const at::Tensor spread = SpreadTaps(SpreadTaps(weight.permute({1, 2, 3, 0}).contiguous(), 1), 2);
  return at::conv_transpose2d(x.permute({0, 3, 1, 2}), spread.permute({0, 3, 1, 2}), bias,
                              /*stride=*/2, /*padding=*/1)
      .permute({0, 2, 3, 1})
      .contiguous();
}

}  // namespace tessera::kernels
