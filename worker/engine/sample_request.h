#pragma once

#include <optional>

#include "common/base/extent.h"
#include "worker/tasks/request.h"

namespace tessera::engine {

// A request that no client sent, with the model's defaults for what is left out. Throws
// std::invalid_argument for a size or a length that the model cannot make.
tasks::Request SampleRequest(const tasks::ModelDescription& model, int steps,
                             std::optional<Extent> size, std::optional<int> frames = std::nullopt);

}  // namespace tessera::engine
