#include "common/job/sampler_names.h"

#include <gtest/gtest.h>

namespace tessera {
namespace {

v1::ModelInfo ModelWithSpacedSamplers() {
  v1::ModelInfo model;
  for (const std::string name : {"ddpm", "ddim", "pndm"}) {
    for (const char* suffix : {"", "-trailing"}) model.add_schedulers(name + suffix);
  }
  for (const std::string name :
       {"euler", "euler-ancestral", "heun", "lms", "deis", "unipc", "dpmpp-2m", "dpmpp-2s",
        "dpmpp-sde", "dpmpp-2m-sde", "dpmpp-2m-sde-heun", "dpmpp-3m-sde"}) {
    for (const char* suffix : {"", "-karras", "-exponential", "-beta", "-trailing"})
      model.add_schedulers(name + suffix);
  }
  for (const char* name : {"lcm", "tcd"}) model.add_schedulers(name);
  model.mutable_defaults()->set_scheduler("deis-karras");
  return model;
}

TEST(SamplerNames, ReadOneNameAsWebUisSpellIt) {
  const v1::ModelInfo model = ModelWithSpacedSamplers();
  for (const auto& [given, ours] :
       {std::pair("DPM++ 2M SDE Karras", "dpmpp-2m-sde-karras"),
        {"dpm++ 2m sde HEUN exponential", "dpmpp-2m-sde-heun-exponential"},
        {"DPM++ 2M", "dpmpp-2m"},
        {"Euler a", "euler-ancestral"},
        {"k_euler_a", "euler-ancestral"},
        {"k_dpmpp_2m_ka", "dpmpp-2m-karras"},
        {"dpmpp_3m_sde_gpu_karras", "dpmpp-3m-sde-karras"},
        {"Euler SGM Uniform", "euler-trailing"},
        {"EULER-TRAILING", "euler-trailing"},
        {"uni_pc", "unipc"},
        {"PLMS", "pndm"},
        {"DPM++ 2S a", "DPM++ 2S a"},
        {"DDIM Karras", "DDIM Karras"},
        {"", ""}}) {
    EXPECT_EQ(SamplerNamed(given, model), ours);
  }
}

TEST(SamplerNames, ReadASamplerAndASchedule) {
  const v1::ModelInfo model = ModelWithSpacedSamplers();
  for (const auto& [sampler, schedule, ours] :
       {std::tuple("DPM++ 2M", "", "dpmpp-2m-karras"),
        {"DPM++ 3M SDE", "Automatic", "dpmpp-3m-sde-exponential"},
        {"dpmpp-2m", "automatic", "dpmpp-2m"},
        {"DPM++ 2M Karras", "Beta", "dpmpp-2m-karras"},
        {"Euler a", "sgm_uniform", "euler-ancestral-trailing"},
        {"LCM", "SGM Uniform", "lcm"},
        {"DDIM", "normal", "ddim"},
        {"", "", "deis-karras"},
        {"", "Beta", "deis-beta"},
        {"DDIM", "Karras", "DDIM with schedule Karras"},
        {"DPM++ 2M", "SDE", "DPM++ 2M with schedule SDE"}}) {
    EXPECT_EQ(SamplerNamed(sampler, schedule, model), ours);
    EXPECT_EQ(SamplerNamed(ours, model), ours);
  }
}

TEST(SamplerNames, ComeBackFromTheirLabels) {
  v1::ModelInfo flow;
  for (const char* name : {"flow-match-euler", "flow-match-euler-beta"}) flow.add_schedulers(name);
  for (const v1::ModelInfo& model : {ModelWithSpacedSamplers(), flow}) {
    for (const std::string& name : model.schedulers()) {
      const auto [sampler, schedule] = WebUiNameOf(name);
      EXPECT_NE(sampler, name);
      EXPECT_EQ(SamplerNamed(sampler, schedule, model), name);
    }
  }
  for (const char* schedule : {"Automatic", "Simple", "Normal"})
    EXPECT_EQ(SamplerNamed("Euler", schedule, flow), "flow-match-euler");
  ASSERT_EQ(WebUiSamplers(flow).size(), 1);
  EXPECT_EQ(WebUiSamplers(flow)[0].name, "Euler");
}

TEST(SamplerNames, AreListedInShort) {
  v1::ModelInfo model;
  for (const char* name : {"euler", "euler-karras", "lcm", "heun", "heun-karras"})
    model.add_schedulers(name);
  EXPECT_EQ(SamplerChoices(model), "euler, heun (also with -karras); lcm");
}

}  // namespace
}  // namespace tessera
