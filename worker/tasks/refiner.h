#pragma once

#include "worker/tasks/model_spec.h"

namespace tessera::tasks {

// Opens `files.refiner`, and gives it to the spec of `model` as a second backbone. Throws
// ModelError if it cannot take over that model's latents.
void AddRefiner(ModelSpec& spec, const models::DiffusionModel& model, const ModelFiles& files,
                bool prefer_fp16);

}  // namespace tessera::tasks
