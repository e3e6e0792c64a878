#include <gtest/gtest.h>

#include "worker/tasks/diffusion_task.h"

namespace tessera::testing {
namespace {

TEST(AutoencoderDtype, LeavesFp16OnlyForRangeAndTakesBf16OnlyWhereTheCardHasIt) {
  struct Case {
    bool overflows_fp16;
    at::ScalarType denoiser, on_ampere, on_turing;
  };
  for (const auto& [overflows, denoiser, on_ampere, on_turing] :
       {Case{false, at::kHalf, at::kHalf, at::kHalf},
        {true, at::kHalf, at::kBFloat16, at::kFloat},
        {false, at::kBFloat16, at::kBFloat16, at::kFloat},
        {true, at::kBFloat16, at::kBFloat16, at::kFloat},
        {false, at::kFloat, at::kFloat, at::kFloat},
        {true, at::kFloat, at::kFloat, at::kFloat}}) {
    EXPECT_EQ(tasks::AutoencoderDtype(overflows, denoiser, /*has_bf16_units=*/true), on_ampere);
    EXPECT_EQ(tasks::AutoencoderDtype(overflows, denoiser, /*has_bf16_units=*/false), on_turing);
  }
}

}  // namespace
}  // namespace tessera::testing
