#include "common/job/sampler_names.h"

#include <absl/strings/match.h>

namespace tessera {

std::string SamplerNamed(const std::string& given, const v1::ModelInfo& model) {
  for (const std::string& name : model.schedulers()) {
    if (absl::EqualsIgnoreCase(name, given)) return name;
  }
  return given;
}

}  // namespace tessera
