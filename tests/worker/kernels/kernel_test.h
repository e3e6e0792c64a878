#pragma once

#include <string>

#include <ATen/ATen.h>
#include <c10/core/InferenceMode.h>
#include <gtest/gtest.h>

#include "worker/kernels/fused_ops.h"

namespace tessera::testing {

// Where this program's kernels run: a GPU, or the CPU that simulates one.
at::Device OpenKernelDevice();

// Runs for each dtype. References are AtenOps on the CPU, in fp64, of the very same values.
class KernelTest : public ::testing::TestWithParam<at::ScalarType> {
 public:
  static auto Dtypes() { return ::testing::Values(at::kFloat, at::kHalf, at::kBFloat16); }
  static std::string NameOf(const ::testing::TestParamInfo<at::ScalarType>& info) {
    return c10::toString(info.param);
  }

 protected:
  void SetUp() override;

  // Normal, of the test's dtype and device.
  at::Tensor Random(at::IntArrayRef shape, double deviation = 1, double mean = 0) const;

  // A contiguous copy that starts one element after an aligned address.
  static at::Tensor Misaligned(const at::Tensor& x);
  // A copy that is a slice of rows with `gap` more channels, which hold NaN.
  static at::Tensor Sliced(const at::Tensor& x, int64_t gap);
  // A copy that is a run of a buffer with one more token to either side, which hold NaN.
  static at::Tensor InRun(const at::Tensor& x);
  // Whether those two still do.
  static bool AreNeighboursUntouched(const at::Tensor& run);
  // For the reference. An undefined tensor stays so.
  static at::Tensor Exact(const at::Tensor& x);

  // Each element is the exact one rounded to actual's dtype, give or take fp32 arithmetic on
  // values as large as the largest. `earlier_roundings` are to that dtype, of such values.
  static ::testing::AssertionResult IsRounded(const at::Tensor& actual, const at::Tensor& exact,
                                              int earlier_roundings = 0);

  // Likewise, to e4m3 in units of its scales. `earlier_roundings` are of each value, to bf16.
  static ::testing::AssertionResult IsRoundedToFp8(const kernels::ScaledTensor& actual,
                                                   const at::Tensor& exact,
                                                   int earlier_roundings = 0);

  const kernels::AtenOps aten;
  kernels::EveryWay ways;  // The first, until a test moves on.
  const kernels::FusedOps fused{AllForms(), ways};
  at::TensorOptions options;

 private:
  static kernels::Forms AllForms();

  c10::InferenceMode as_in_a_worker_;
};

}  // namespace tessera::testing
