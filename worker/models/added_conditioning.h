#pragma once

#include <functional>

#include "worker/models/diffusion_model.h"

namespace tessera::models {

// Puts what depends on the request, and not on its text, into a row's conditioning.
using ConditioningAddition =
    std::function<void(const PromptEncoder::Options& options, nn::Conditioning& conditioning)>;

// Has the model's prompt encoder end with an addition, which `load` makes when that is loaded.
void AddConditioning(
    DiffusionModel& model,
    std::function<ConditioningAddition(const at::TensorOptions&, const nn::LayerFactory&)> load);

}  // namespace tessera::models
