#pragma once

#include <vector>

#include "worker/models/text_tower.h"

namespace tessera::models {

// Has the model read its prompts with these towers, whose hidden states lie side by side. The
// pooled text, if any, is the last one's. In `webui` syntax it takes any number of chunks, weights
// and embeddings.
void ReadPromptsWithClip(DiffusionModel& model, const std::vector<TextTower>& towers,
                         bool zeros_for_no_text);

}  // namespace tessera::models
