#include <absl/strings/str_format.h>

#include "tests/support/files.h"
#include "tests/support/tensors.h"
#include "worker/tasks/sampler.h"

namespace tessera::testing {
namespace {

TEST(Euler, FollowsDiffusersForEverySpacingAndPrediction) {
  const ScratchFolder scratch;
  for (const auto& [spacing, prediction, betas] :
       {std::tuple("leading", "epsilon", "scaled_linear"),
        {"trailing", "v_prediction", "scaled_linear"},
        {"linspace", "sample", "linear"}}) {
    WriteFile(scratch / "config.json",
              absl::StrFormat(R"({"timestep_spacing": "%s", "prediction_type": "%s",
                                  "beta_schedule": "%s", "steps_offset": 1})",
                              spacing, prediction, betas));
    const tasks::NoiseSchedule schedule(weights::Config::Read(scratch / "config.json"));
    for (const int steps : {1, 3, 9, 27, 48, 61, 1000}) {
      const std::string name = absl::StrFormat("euler.%s.%d.", spacing, steps);
      const auto sampler = tasks::MakeEulerSampler(schedule, steps);
      ASSERT_TRUE(at::equal(at::tensor(sampler->timesteps()), Golden(name + "timesteps"))) << name;

      at::Tensor x = sampler->InitialLatents(Golden("euler.noise"));
      for (int step = 0; step < std::ssize(sampler->timesteps()); ++step) {
        const at::Tensor input = sampler->DenoiserInput(x, step);
        x = sampler->Advance(x, at::sin(input + sampler->timesteps()[step]), step);
      }
      // The stand-in for the denoiser adds numbers near 1000, which fp32 holds to 6e-5.
      EXPECT_TRUE(IsClose(x, Golden(name + "result"), 1e-4)) << name;
    }
  }
}

}  // namespace
}  // namespace tessera::testing
