#include <cmath>
#include <limits>
#include <regex>

#include <ATen/CPUGeneratorImpl.h>
#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "tests/support/tensors.h"
#include "worker/tasks/samplers/flow.h"
#include "worker/tasks/samplers/registry.h"
#include "worker/weights/stored_tensor.h"

namespace tessera::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

// diffusers works out each step's coefficients in fp32, and a run has up to 1000 steps.
constexpr double kSamplerTolerance = 1e-4;

constexpr const char* kStatedBetas =
    R"("beta_schedule": "scaled_linear", "beta_start": 0.00085, "beta_end": 0.012)";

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
void ExpectSamplerOutcome(const tasks::Sampler& sampler, int steps, double strength,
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
  tasks::SamplerHistory history;
  for (int step = 0; step < std::ssize(timesteps); ++step) {
    timestep_sum += timesteps[step];
    const at::Tensor prediction =
        0.8 * sampler.DenoiserInput(latents, step).tanh() + 0.3 * std::cos(timesteps[step] / 100.0);
    const at::Tensor next = sampler.Advance(latents, prediction, step, draw, history);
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
  const std::vector<weights::Config> cases = plan.Children("cases");
  ASSERT_FALSE(cases.empty());
  for (int index = 0; index < std::ssize(cases); ++index) {
    const tasks::SamplerRegistry registry(cases[index].Child("config"));
    const auto names = cases[index].Get<std::vector<std::string>>("samplers");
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

// For data that is Gaussian, an EDM denoiser that returns zero is perfect, and so every sampler
// must end with the data's deviation.
TEST(Samplers, AllTurnNoiseIntoTheDataOfAnEdmModel) {
  const tasks::SamplerRegistry registry = RegistryOf("EDMEuler", R"("sigma_data": 0.25)");
  EXPECT_THAT(registry.names(), Not(Contains("ddim")));
  EXPECT_THAT(registry.names(), Not(Contains("euler-trailing")));
  for (const std::string& name : registry.names()) {
    if (name.ends_with("-beta")) continue;  // Its last steps are too long for that.
    const at::Generator generator = at::detail::createCPUGenerator(1);
    const tasks::NoiseSource draw = [&] { return at::randn({4096}, generator); };
    const auto sampler = *registry.Make(name, 150);
    at::Tensor latents = sampler->InitialLatents(draw());
    tasks::SamplerHistory history;
    for (int step = 0; step < std::ssize(sampler->timesteps()); ++step)
      latents = sampler->Advance(latents, at::zeros_like(latents), step, draw, history);
    EXPECT_NEAR(latents.std().item<double>(), 0.25, 0.025) << name;
  }
}

TEST(Samplers, TakeTheSameStepsAsOneKernel) {
  const at::Tensor fresh = at::linspace(1, -2, 6);
  for (const tasks::SamplerRegistry& registry :
       {RegistryOf("PNDM", kStatedBetas), RegistryOf("EDMEuler")}) {
    for (const std::string& name : registry.names()) {
      const auto sampler = *registry.Make(name, 8);
      if (name == "dpmpp-2m-beta" || name == "euler-karras" || name == "tcd") {
        EXPECT_TRUE(sampler->LinearStepAt(0)) << name;
      }
      if (!sampler->LinearStepAt(0)) continue;
      at::Tensor latents = sampler->InitialLatents(at::linspace(-1, 1, 6));
      at::Tensor estimate = at::zeros({6});
      tasks::SamplerHistory history;
      for (int step = 0; step < std::ssize(sampler->timesteps()); ++step) {
        const at::Tensor prediction = sampler->DenoiserInput(latents, step).tanh();
        const auto [weights, draws_noise] = sampler->LinearStepAt(step).value();
        const kernels::SamplerResult fused = kernels::SamplerStep(
            {.latents = latents, .extra = draws_noise ? fresh : estimate, .prompted = prediction},
            weights);
        latents = sampler->Advance(
            latents, prediction, step, [&] { return at::alias(fresh); }, history);
        EXPECT_TRUE(IsClose(fused.latents, latents)) << name << " " << step;
        estimate = fused.estimate;
      }
    }
  }
}

TEST(FlowSamplers, TakeARampByNameAsFromTheConfiguration) {
  const auto plain = weights::Config::Parse(
      "scheduler.json", R"({"_class_name": "FlowMatchEulerDiscreteScheduler", "shift": 3})");
  const tasks::FlowSchedule schedule(plain);
  for (const std::string ramp : {"karras", "exponential", "beta"}) {
    const std::string name = "flow-match-euler-" + ramp;
    EXPECT_THAT(tasks::FlowSchedule::Names(), Contains(name));
    const std::vector<float> timesteps = schedule.Make(6, 256, 1, name)->timesteps();
    const tasks::FlowSchedule configured(plain.With("use_" + ramp + "_sigmas", "true"));
    EXPECT_EQ(timesteps, configured.Make(6, 256)->timesteps());
    EXPECT_NE(timesteps, schedule.Make(6, 256)->timesteps());
  }
}

// A tensor on the meta device has no values, so reading one would throw.
TEST(Samplers, NeverReadATensorOnTheHost) {
  const tasks::SamplerRegistry registry = RegistryOf("DDPM");
  const tasks::NoiseSource draw = [] { return at::empty({2, 3}, at::kMeta); };
  for (const std::string& name : registry.names()) {
    const auto sampler = *registry.Make(name, 6);
    at::Tensor latents = sampler->AddNoise(draw(), sampler->InitialLatents(draw()), 0);
    tasks::SamplerHistory history;
    for (int step = 0; step < std::ssize(sampler->timesteps()); ++step) {
      latents =
          sampler->Advance(latents, sampler->DenoiserInput(latents, step), step, draw, history);
    }
    EXPECT_TRUE(latents.is_meta()) << name;
  }
}

TEST(SamplerRegistry, TakesItsDefaultFromTheModelOrFallsToAnother) {
  for (const auto& [class_name, keys, name] : {
           std::tuple("PNDM", R"("use_karras_sigmas": true)", "pndm"),
           {"EulerDiscrete", R"("use_karras_sigmas": true)", "euler-karras"},
           {"EulerAncestralDiscrete", R"("use_karras_sigmas": true)", "euler-ancestral"},
           {"LMSDiscrete", R"("use_beta_sigmas": true)", "lms-beta"},
           {"DEISMultistep", R"("algorithm_type": "deis")", "deis"},
           {"DPMSolverMultistep", R"("algorithm_type": "deis")", "dpmpp-2m"},
           {"DPMSolverMultistep", R"("algorithm_type": "sde-dpmsolver++")", "dpmpp-2m-sde"},
           {"DPMSolverMultistep", R"("algorithm_type": "sde-dpmsolver++", "solver_order": 3)",
            "dpmpp-3m-sde"},
           {"DPMSolverSinglestep", R"("solver_order": 2)", "dpmpp-2s"},
           // These are not implemented.
           {"DPMSolverMultistep", R"("solver_order": 3)", "dpmpp-2m"},
           {"EDMDPMSolverMultistep", R"("sigma_max": 80)", "dpmpp-2m"},
           {"UniPCMultistep", R"("solver_type": "bh1")", "dpmpp-2m"},
           {"UniPCMultistep", R"("thresholding": true)", "euler"},
           {"KDPM2Discrete", R"("use_karras_sigmas": true)", "euler-karras"},
           {"EulerDiscrete", R"("interpolation_type": "log_linear")", "euler"},
           {"DDIM", R"("timestep_spacing": "even")", "euler"},
       }) {
    const tasks::SamplerRegistry registry =
        RegistryOf(class_name, absl::StrCat(kStatedBetas, ", ", keys));
    EXPECT_EQ(registry.default_name(), name) << class_name << " " << keys;
    EXPECT_TRUE(registry.Make(name, 20).ok()) << class_name << " " << keys;
  }
  EXPECT_EQ(RegistryOf("EDMEuler").default_name(), "euler");
  EXPECT_EQ(RegistryOf("EDMDPMSolverMultistep", R"("solver_order": 3)").default_name(), "dpmpp-2m");
  EXPECT_EQ(RegistryOf("LCM", R"("num_train_timesteps": 500)").training_steps(), 500);
}

TEST(SamplerRegistry, TakesNothingFromAnEdmClassBesideBetas) {
  const auto first_latents = [](const tasks::SamplerRegistry& registry) {
    return (*registry.Make("euler-karras", 5))->InitialLatents(at::ones({1}));
  };
  EXPECT_TRUE(IsClose(
      first_latents(RegistryOf("EDMEuler", absl::StrCat(kStatedBetas, R"(, "sigma_max": 80)"))),
      first_latents(RegistryOf("EulerDiscrete", kStatedBetas))));
}

TEST(SamplerRegistry, NeverGuessesHowAModelWasTrained) {
  for (const auto& [keys, fault] : {
           std::pair(R"("prediction_type": "flow_prediction")", "prediction_type"),
           {R"("use_flow_sigmas": true)", "use_flow_sigmas"},
           {R"("prediction_type": "v_prediction", "timestep_type": "continuous")", "timestep_type"},
           {R"("trained_betas": [0.1, 0.2])", "trained_betas"},
       }) {
    const std::string all = absl::StrCat(kStatedBetas, ", ", keys);
    EXPECT_THAT(ModelErrorOf([&] { RegistryOf("DDIM", all); }), HasSubstr(fault));
  }
  EXPECT_THAT(ModelErrorOf([] { RegistryOf("ScoreSdeVe"); }),
              HasSubstr(R"("ScoreSdeVeScheduler" is not implemented)"));
}

TEST(SamplerRegistry, RefusesAValueOfItsDefaultByNameIfItHasNoBetas) {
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
           {"DPMSolverMultistep", "algorithm_type", R"("sde-dpmsolver")"},
           {"DPMSolverMultistep", "lambda_min_clipped", "9"},
           {"DPMSolverMultistep", "solver_order", "3"},
           {"EulerAncestralDiscrete", "prediction_type", R"("sample")"},
           {"EulerDiscrete", "interpolation_type", R"("log_linear")"},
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
  const tasks::SamplerRegistry registry = RegistryOf("PNDM", R"("thresholding": true)");
  std::vector<std::string> names = registry.names();
  std::erase_if(names, [](const std::string& name) { return !name.ends_with("-trailing"); });
  EXPECT_THAT(names, ElementsAre("pndm-trailing", "euler-trailing", "euler-ancestral-trailing",
                                 "heun-trailing", "lms-trailing", "dpmpp-sde-trailing"));
  EXPECT_EQ(SamplerRefusal(registry, "ddim", 20),
            R"(scheduler "ddim": the model's thresholding = true is not implemented (only false))");
  EXPECT_EQ(SamplerRefusal(registry, "pndm-karras", 20),
            R"(scheduler "pndm-karras": there is no such sampler)");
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
