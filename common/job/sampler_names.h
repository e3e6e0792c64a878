// The names that web UIs give to samplers. Letter case, spaces, hyphens and underscores do not
// count in them.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "tessera/v1/tessera.pb.h"

namespace tessera {

struct WebUiSampler {
  std::string name;  // Without a schedule, such as "DPM++ 2M".
  std::vector<std::string> aliases;
};

struct WebUiSchedule {
  std::string name, label;
};

// Those that the model offers.
std::vector<WebUiSampler> WebUiSamplers(const v1::ModelInfo& model);
std::vector<WebUiSchedule> WebUiSchedules();

// The name in ModelInfo.schedulers that `given` stands for, or else `given`. One that names no
// schedule has the model's own.
std::string SamplerNamed(const std::string& given, const v1::ModelInfo& model);

// The same for AUTOMATIC1111's two fields, or else a text that names no sampler. As there, a
// schedule within `sampler` wins, and an empty or "Automatic" one is the sampler's favourite, such
// as Karras for "DPM++ 2M". An empty `sampler` is the model's default.
std::string SamplerNamed(const std::string& sampler, const std::string& schedule,
                         const v1::ModelInfo& model);

// The labels of the sampler and the schedule that SamplerNamed turns back into `scheduler`.
std::pair<std::string, std::string> WebUiNameOf(const std::string& scheduler);

// ModelInfo.schedulers in short: "euler, heun (also with -karras, -beta); lcm".
std::string SamplerChoices(const v1::ModelInfo& model);

}  // namespace tessera
