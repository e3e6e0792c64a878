#pragma once

#include "worker/models/diffusion_model.h"

namespace tessera::models {

// For a UNet that was distilled to read the guidance scale, as in Luo et al., 2023: a job has one
// row, whose conditioning has the scale. Any other model stays as it is.
void EmbedGuidance(DiffusionModel& model);

}  // namespace tessera::models
