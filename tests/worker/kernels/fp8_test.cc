#include "tests/support/tensors.h"
#include "worker/kernels/methods.h"

namespace tessera::testing {
namespace {

TEST(Fp8, KeepsThreeBitsOfEachValueWhateverItsRowsSize) {
  at::manual_seed(0);
  const at::Tensor sizes = at::tensor({0.0F, 1e-3F, 1.0F, 65504.0F}).unsqueeze(1);
  const at::Tensor matrix = ((at::rand({4, 64}) * 2 - 1) * sizes).to(at::kHalf);
  const auto [values, scales] = kernels::QuantiseRows(matrix);
  const at::Tensor error = (values.to(at::kFloat) * scales - matrix).abs();
  // Half a step: of a normal number's three bits, or of the subnormal ones, which are 2^-9 apart.
  const at::Tensor bound = at::maximum(matrix.to(at::kFloat).abs() / 16, scales / 1024);
  EXPECT_TRUE((error <= bound).all().item<bool>());
}

class Fp8Linear : public ::testing::TestWithParam<at::DeviceType> {};

TEST_P(Fp8Linear, IsExactForSmallWholeNumbersAndKeepsTokensApart) {
  if (GetParam() == at::kCUDA && !at::hasCUDA()) GTEST_SKIP() << "there is no GPU";
  at::manual_seed(0);
  // Up to 7, with a 7 in each row, so that every scale is a power of two.
  const auto draw = [](at::IntArrayRef shape) {
    at::Tensor values = at::randint(-2, 3, shape, at::kFloat);
    values.select(-1, 0).fill_(7);
    return values;
  };
  const at::Tensor x = draw({2, 5, 48});
  x[1][4] /= 1 << 20;
  x[0][0] *= 64;
  const at::Tensor weight = draw({32, 48});
  const at::Tensor bias = draw({32});
  const at::Tensor residual = draw({2, 5, 32});
  const auto placed = [&](const at::Tensor& tensor) { return tensor.to(GetParam(), at::kHalf); };
  const at::Tensor y = kernels::LinearMethod(placed(weight), placed(bias), kernels::Precision::kFp8)
                           .Apply(placed(x), kernels::Activation::kNone, placed(residual));
  const at::Tensor expected =
      kernels::Linear(x, weight, bias, kernels::Activation::kNone, residual);
  for (int token = 0; token < 10; ++token) {
    // Two roundings to fp16's 11 bits.
    EXPECT_TRUE(IsClose(y.flatten(0, 1)[token], expected.flatten(0, 1)[token], 1e-3)) << token;
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, Fp8Linear, ::testing::Values(at::kCPU, at::kCUDA));

}  // namespace
}  // namespace tessera::testing
