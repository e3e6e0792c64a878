#include <cmath>
#include <limits>
#include <regex>

#include <ATen/CPUGeneratorImpl.h>
#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "tests/support/tensors.h"
#include "worker/tasks/samplers/registry.h"
#include "worker/weights/stored_tensor.h"

namespace tessera::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// diffusers works out each step's coefficients in fp32, and a run has up to 1000 steps.
constexpr double kSamplerTolerance = 1e-4;

tasks::SamplerRegistry RegistryOf(const std::string& class_name,
                                  const std::string& more_keys = "") {
  return tasks::SamplerRegistry(weights::Config::Parse(
      "scheduler.json", absl::StrCat(R"({"_class_name": ")", class_name, R"(Scheduler")",
                                     more_keys.empty() ? "" : ", ", more_keys, "}")));
}

std::string SamplerRefusal(const tasks::SamplerRegistry& registry, const std::string& name,
                           int steps, double strength = 1) {
  const absl::Status status = registry.Make(name, steps, strength).status();
  EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument);
  return std::string(status.message());
}

// The twin of `run` in tools/fixtures/make_sampler_goldens.py.
void ExpectSamplerOutcome(tasks::Sampler& sampler, int steps, double strength,
                          const at::Tensor& expected) {
  const at::Generator generator = at::detail::createCPUGenerator(steps);
  const tasks::NoiseSource draw = [&] { return at::randn({4}, generator); };
  const at::Tensor noise = draw();
  const at::Tensor clean = draw();
  const std::vector<float>& timesteps = sampler.timesteps();
  ASSERT_EQ(timesteps.size(), expected[0].item<int64_t>());

  at::Tensor latents =
      strength == 1 ? sampler.InitialLatents(noise) : sampler.AddNoise(clean, noise, 0);
  double timestep_sum = 0;
  for (int step = 0; step < std::ssize(timesteps); ++step) {
    timestep_sum += timesteps[step];
    const at::Tensor prediction =
        0.8 * sampler.DenoiserInput(latents, step).tanh() + 0.3 * std::cos(timesteps[step] / 100.0);
    const at::Tensor next = sampler.Advance(latents, prediction, step, draw);
    // The caller may reuse every buffer.
    latents.copy_(next);
    prediction.fill_(NAN);
    next.fill_(NAN);
    if (strength < 1 && step + 1 < std::ssize(timesteps)) {
      latents = latents.lerp(sampler.AddNoise(clean, noise, step + 1), 0.25);
    }
  }
  EXPECT_NEAR(timestep_sum, expected[1].item<double>(), 1e-6 * std::max(timestep_sum, 1.0));
  EXPECT_TRUE(IsClose(at::randn({1}, generator), expected.slice(0, 2, 3))) << "wrong draws";
  EXPECT_TRUE(IsClose(latents, expected.slice(0, 3), kSamplerTolerance));
}

void ExpectRefusalWithAdviceThatWorks(const tasks::SamplerRegistry& registry,
                                      const std::string& name, int steps, double strength) {
  static const std::regex kAdvice(R"(\(try (\d+) step)");
  const std::string message = SamplerRefusal(registry, name, steps, strength);
  if (std::smatch advice; std::regex_search(message, advice, kAdvice)) {
    EXPECT_TRUE(registry.Make(name, std::stoi(advice[1]), strength).ok()) << message;
  }
}

TEST(Samplers, FollowDiffusersAndRefuseWhatItCannotRun) {
  const weights::TensorMap goldens =
      weights::LoadAll(weights::OpenSafetensors(kTestData / "samplers.safetensors"));
  const at::Tensor& text = goldens.at("plan");
  const auto plan = weights::Config::Parse(
      "plan", {static_cast<const char*>(text.const_data_ptr()), text.nbytes()});
  const auto names = plan.Get<std::vector<std::string>>("samplers");
  const std::vector<weights::Config> cases = plan.Children("cases");
  ASSERT_FALSE(cases.empty());
  for (int index = 0; index < std::ssize(cases); ++index) {
    const tasks::SamplerRegistry registry(cases[index].Child("config"));
    const auto all_steps = cases[index].Get<std::vector<int64_t>>("steps");
    const auto strengths = cases[index].Get<std::vector<double>>("strengths");
    for (int kind = 0; kind < std::ssize(names); ++kind) {
      for (int run = 0; run < std::ssize(strengths); ++run) {
        const auto steps = static_cast<int>(all_steps[run]);
        SCOPED_TRACE(absl::StrCat("case ", index, ": ", names[kind], ", ", steps,
                                  " steps, strength ", strengths[run]));
        const at::Tensor expected = goldens.at(absl::StrCat(index))[kind][run];
        if (expected.isnan().all().item<bool>()) {
          ExpectRefusalWithAdviceThatWorks(registry, names[kind], steps, strengths[run]);
        } else if (const auto sampler = registry.Make(names[kind], steps, strengths[run]);
                   sampler.ok()) {
          ExpectSamplerOutcome(**sampler, steps, strengths[run], expected);
        } else {
          ADD_FAILURE() << sampler.status();
        }
      }
    }
  }
}

TEST(Samplers, EstimateTheCleanLatentsFromAPerfectPrediction) {
  const at::Tensor clean = at::linspace(-0.9, 0.9, 6).view({1, 2, 3});
  const at::Tensor noise = at::linspace(2, -1, 6).view({1, 2, 3});
  for (const std::string kind : {"epsilon", "v_prediction", "sample"}) {
    const tasks::SamplerRegistry registry =
        RegistryOf("DDIM", absl::StrCat(R"("prediction_type": ")", kind, "\""));
    for (const std::string& name : registry.names()) {
      const auto sampler = *registry.Make(name, 10, 0.5);
      for (int step = 0; step < std::ssize(sampler->timesteps()); ++step) {
        const at::Tensor velocity =
            sampler->DenoiserInput(sampler->AddNoise(noise, -clean, step), step);
        const at::Tensor prediction = kind == "epsilon"  ? noise
                                      : kind == "sample" ? clean
                                                         : velocity;
        EXPECT_TRUE(IsClose(
            sampler->Estimate(sampler->AddNoise(clean, noise, step), prediction, step), clean))
            << name << " " << kind << " " << step;
      }
    }
  }
}

// A tensor on the meta device has no values, so reading one would throw.
TEST(Samplers, NeverReadATensorOnTheHost) {
  const tasks::SamplerRegistry registry = RegistryOf("DDPM");
  const tasks::NoiseSource draw = [] { return at::empty({2, 3}, at::kMeta); };
  for (const std::string& name : registry.names()) {
    const auto sampler = *registry.Make(name, 6);
    at::Tensor latents = sampler->AddNoise(draw(), sampler->InitialLatents(draw()), 0);
    for (int step = 0; step < std::ssize(sampler->timesteps()); ++step) {
      latents = sampler->Advance(latents, sampler->DenoiserInput(latents, step), step, draw);
    }
    EXPECT_TRUE(latents.is_meta()) << name;
  }
}

TEST(SamplerRegistry, TakesItsDefaultFromTheModel) {
  EXPECT_THAT(RegistryOf("PNDM").names(),
              ElementsAre("ddpm", "ddim", "pndm", "euler", "euler-ancestral", "dpmpp-2m",
                          "dpmpp-2m-karras", "unipc", "lcm"));
  EXPECT_EQ(RegistryOf("PNDM").default_name(), "pndm");
  EXPECT_EQ(RegistryOf("DPMSolverMultistep").default_name(), "dpmpp-2m");
  const std::string karras = R"("use_karras_sigmas": true)";
  EXPECT_EQ(RegistryOf("DPMSolverMultistep", karras).default_name(), "dpmpp-2m-karras");
  EXPECT_EQ(RegistryOf("EulerDiscrete", karras).default_name(), "euler");
  EXPECT_EQ(RegistryOf("LCM", R"("num_train_timesteps": 500)").training_steps(), 500);
  EXPECT_THAT(ModelErrorOf([] { RegistryOf("LMSDiscrete"); }),
              HasSubstr(R"("LMSDiscreteScheduler" is not implemented (only DDPMScheduler, DDIM)"));
}

TEST(SamplerRegistry, RefusesAValueOfItsDefaultByName) {
  for (const auto& [class_name, key, value] : {
           std::tuple("DDIM", "beta_end", "1"),
           {"DDIM", "beta_schedule", R"("sigmoid")"},
           {"DDIM", "clip_sample_range", "-1"},
           {"DDIM", "num_train_timesteps", "1"},
           {"DDIM", "steps_offset", "-1"},
           {"DDIM", "thresholding", "true"},
           {"DDIM", "timestep_spacing", R"("even")"},
           {"DDIM", "trained_betas", "[0.1,0.2]"},
           {"DDPM", "variance_type", R"("fixed_large_log")"},
           {"DDPM", "variance_type", R"("learned_range")"},
           {"DPMSolverMultistep", "algorithm_type", R"("sde-dpmsolver++")"},
           {"DPMSolverMultistep", "lambda_min_clipped", "-2"},
           {"DPMSolverMultistep", "solver_order", "3"},
           {"DPMSolverMultistep", "solver_type", R"("heun")"},
           {"DPMSolverMultistep", "use_lu_lambdas", "true"},
           {"EulerAncestralDiscrete", "prediction_type", R"("sample")"},
           {"EulerDiscrete", "interpolation_type", R"("log_linear")"},
           {"EulerDiscrete", "timestep_type", R"("continuous")"},
           {"EulerDiscrete", "use_beta_sigmas", "true"},
           {"LCM", "original_inference_steps", "1001"},
           {"PNDM", "prediction_type", R"("sample")"},
           {"UniPCMultistep", "disable_corrector", "[0]"},
           {"UniPCMultistep", "lower_order_final", "false"},
           {"UniPCMultistep", "solver_type", R"("bh1")"},
           {"UniPCMultistep", "use_flow_sigmas", "true"},
       }) {
    const std::string name = class_name;
    const std::string entry = absl::StrCat("\"", key, "\": ", value);
    EXPECT_THAT(ModelErrorOf([&] { RegistryOf(name, entry); }),
                HasSubstr(absl::StrCat("scheduler.json: ", key, " = ", value)));
  }
  EXPECT_THAT(ModelErrorOf([] { RegistryOf("DDIM", R"("beta_end": 0.9)"); }),
              HasSubstr("too large for fp32"));
}

TEST(SamplerRegistry, LeavesOutOnlyTheSamplersThatReadAnUnimplementedValue) {
  EXPECT_THAT(RegistryOf("PNDM", R"("thresholding": true)").names(),
              ElementsAre("pndm", "euler", "euler-ancestral"));
  const tasks::SamplerRegistry registry = RegistryOf("DDIM", R"("use_exponential_sigmas": true)");
  EXPECT_EQ(SamplerRefusal(registry, "euler", 20),
            R"(scheduler "euler": must be one of ddpm, ddim, pndm, euler-ancestral, lcm )"
            "(the model's use_exponential_sigmas = true is not implemented (only false))");
  EXPECT_EQ(SamplerRefusal(registry, "heun", 20),
            R"(scheduler "heun": must be one of ddpm, ddim, pndm, euler-ancestral, lcm)");
}

TEST(SamplerRegistry, NamesTheNearestRunThatWorks) {
  const tasks::SamplerRegistry registry = RegistryOf("DDIM", R"("steps_offset": 1)");
  EXPECT_EQ(
      SamplerRefusal(registry, "ddim", 1000),
      "steps 1000: ddim would visit timestep 1000, and the model has 0 to 999 (try 999 steps)");
  EXPECT_EQ(SamplerRefusal(registry, "lcm", 60),
            "steps 60: lcm takes at most 50 steps (try 50 steps)");
  EXPECT_EQ(SamplerRefusal(registry, "pndm", 2),
            "steps 2: pndm takes at least 4 steps without skip_prk_steps (try 4 steps)");
  EXPECT_EQ(
      SamplerRefusal(registry, "dpmpp-2m", 1000),
      "steps 1000: dpmpp-2m would visit the noise level of timestep 500 twice (try 999 steps)");
  EXPECT_EQ(SamplerRefusal(registry, "euler", 0),
            "steps 0: euler takes at least 1 step (try 1 step)");
  EXPECT_THAT(SamplerRefusal(registry, "euler", std::numeric_limits<int>::max()),
              HasSubstr("the model's 1000 timesteps (try 1000 steps)"));
  EXPECT_EQ(SamplerRefusal(registry, "euler", 3, 0.1),
            "steps 3 at strength 0.1: euler needs steps times strength to be at least 1 "
            "(try 10 steps or strength 0.334)");
  EXPECT_EQ(SamplerRefusal(registry, "euler", 20, 0),
            "strength 0: must be above 0 and at most 1 (try 0.05)");
  EXPECT_EQ(SamplerRefusal(registry, "euler", 20, NAN),
            "strength nan: must be above 0 and at most 1 (try 1)");
  EXPECT_THAT(SamplerRefusal(RegistryOf("DDIM", R"("rescale_betas_zero_snr": true)"), "lcm", 4),
              HasSubstr("leaves epsilon prediction no signal (try another scheduler)"));
}

}  // namespace
}  // namespace tessera::testing
