// An image's recipe: its request as an Infotext. docs/webui-api.md lists the labels.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "common/job/job_spec.h"

namespace tessera {

// For the job with that seed.
std::string WriteRecipe(const JobSpec& spec, uint64_t seed);

struct Recipe {
  // With the settings of its uploads, which a recipe does not hold. It has not been validated.
  v1::GenerateRequest request;
  // For people: each reason why the request, on this model, may make another image.
  std::vector<std::string> left_out;
};

// The one of `models` that the text says made its image. Empty if there is no such one.
std::string ModelOfRecipe(const std::string& text, const v1::ModelList& models);

// Reads the text of any release of Tessera, or of a web UI, as a request for `model`, which is one
// of `models`. INVALID_ARGUMENT if it is no recipe.
absl::StatusOr<Recipe> ReadRecipe(const std::string& text, const v1::ModelInfo& model,
                                  const v1::ModelList& models);

// The shortest text that reads back as the same number.
std::string SpellNumber(float number);

// As it follows the prompt, where web UIs and galleries look for it.
std::string LoraTag(const v1::Lora& lora);

}  // namespace tessera
