#include "tests/worker/kernels/kernel_test.h"

#include <cmath>
#include <vector>

namespace tessera::testing {
namespace {

// Half the distance from 1 to the next value.
double RoundingOf(at::ScalarType dtype) {
  return std::ldexp(1.0, dtype == at::kFloat ? -24 : dtype == at::kHalf ? -11 : -8);
}

}  // namespace

kernels::Forms KernelTest::AllForms() {
  kernels::Forms forms;
  for (const auto& [form, name] : kernels::kFormNames) forms.insert(form);
  return forms;
}

void KernelTest::SetUp() {
  options = at::dtype(GetParam()).device(OpenKernelDevice());
  at::manual_seed(0);
}

at::Tensor KernelTest::Random(at::IntArrayRef shape, double deviation, double mean) const {
  return (at::randn(shape) * deviation + mean).to(options);
}

at::Tensor KernelTest::Misaligned(const at::Tensor& x) {
  return x.new_empty({x.numel() + 1}).slice(0, 1).view(x.sizes()).copy_(x);
}

at::Tensor KernelTest::Sliced(const at::Tensor& x, int64_t gap) {
  return at::constant_pad_nd(x, {0, gap}, NAN).narrow(-1, 0, x.size(-1));
}

at::Tensor KernelTest::InRun(const at::Tensor& x) {
  std::vector<int64_t> shape = x.sizes().vec();
  shape[1] += 2;
  return x.new_full(shape, NAN).narrow(1, 1, x.size(1)).copy_(x);
}

bool KernelTest::AreNeighboursUntouched(const at::Tensor& run) {
  std::vector<int64_t> shape = run.sizes().vec();
  shape[1] += 2;
  const at::Tensor buffer = run.as_strided(shape, run.strides(), /*storage_offset=*/0);
  return (buffer.select(1, 0).isnan() & buffer.select(1, -1).isnan()).all().item<bool>();
}

at::Tensor KernelTest::Exact(const at::Tensor& x) {
  return x.defined() ? x.cpu().to(at::kDouble) : x;
}

::testing::AssertionResult KernelTest::IsRounded(const at::Tensor& actual, const at::Tensor& exact,
                                                 int earlier_roundings) {
  if (actual.sizes() != exact.sizes() || !actual.is_contiguous()) {
    return ::testing::AssertionFailure() << "shape " << actual.sizes() << " with strides "
                                         << actual.strides() << ", not " << exact.sizes();
  }
  // As many roundings as one of these operations chains, if all erred the same way.
  constexpr int kFp32Roundings = 64;
  const double rounding = RoundingOf(actual.scalar_type());
  const at::Tensor size = Exact(exact).abs();
  const at::Tensor allowed =
      size * rounding +
      size.max() * (earlier_roundings * rounding + kFp32Roundings * RoundingOf(at::kFloat));
  const at::Tensor error = (Exact(actual) - exact).abs();
  const auto wrong = (error <= allowed).logical_not().sum().item<int64_t>();
  return ::testing::AssertionResult(wrong == 0)
         << wrong << " of " << actual.sizes() << " are off, by up to "
         << (error / allowed).max().item<double>() << " times what is allowed";
}

::testing::AssertionResult KernelTest::IsRoundedToFp8(const kernels::ScaledTensor& actual,
                                                      const at::Tensor& exact,
                                                      int earlier_roundings) {
  if (actual.values.scalar_type() != at::kFloat8_e4m3fn)
    return ::testing::AssertionFailure() << "it is " << actual.values.scalar_type();
  // Half a step of three bits, or of the subnormal numbers, and fp32 arithmetic.
  const at::Tensor allowed = at::maximum(exact.abs() / 16, Exact(actual.scales) / 1024) +
                             exact.abs().max() * 1e-5 +
                             exact.abs() * earlier_roundings * RoundingOf(at::kBFloat16);
  const at::Tensor error = (Exact(actual.Widened(at::kDouble)) - exact).abs();
  return ::testing::AssertionResult((error <= allowed).all().item<bool>())
         << "off by up to " << (error / allowed).max().item<double>() << " times what is allowed";
}

}  // namespace tessera::testing
