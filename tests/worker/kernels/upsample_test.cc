#include "tests/support/tensors.h"
#include "worker/kernels/ops.h"

namespace tessera::testing {
namespace {

TEST(UpsampledConv2d, EqualsAConvolutionOfTheDoubledImage) {
  at::manual_seed(0);
  const at::Tensor weight = at::randn({5, 3, 3, 3}).contiguous(at::MemoryFormat::ChannelsLast);
  for (const Extent extent : {Extent{1, 1}, {1, 6}, {7, 4}}) {
    const at::Tensor x = at::randn({2, extent.height, extent.width, 3});
    const at::Tensor doubled = kernels::UpsampleNearest(x, 2 * extent.height, 2 * extent.width);
    for (const at::Tensor& bias : {at::Tensor(), at::randn({5})}) {
      EXPECT_TRUE(IsClose(kernels::UpsampledConv2d(x, kernels::FoldUpsampling(weight), bias),
                          kernels::Conv2d(doubled, weight, bias, /*stride=*/1, {1, 1}, {})));
    }
  }
}

}  // namespace
}  // namespace tessera::testing
