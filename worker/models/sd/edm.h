// Single files that were trained as in Karras et al., 2022, and say so in tensors of their own:
// Playground v2.5's `edm_mean` and `edm_std`, and CosXL's `edm_vpred`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "worker/models/sd/declarations.h"
#include "worker/weights/config.h"

namespace tessera::models {

struct EdmDeclaration {
  weights::Config scheduler;  // Whole: nothing of the base model's holds.
  std::string origin;         // For people.
  std::vector<Amendment> amendments;
};

// Empty for a file with no such tensors. Throws ModelError.
std::optional<EdmDeclaration> ReadEdmDeclaration(const weights::WeightFiles& file);

}  // namespace tessera::models
