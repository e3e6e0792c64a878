#pragma once

#include "worker/engine/engine.h"
#include "worker/rpc/coordinator_link.h"

namespace tessera::rpc {

// Answers the coordinator's questions on other threads, for the rest of the process's life.
void StartAnswering(CoordinatorLink& link, engine::Engine& engine);
// Likewise, its orders to OPEN a model.
void StartOpeningModels(CoordinatorLink& link, const engine::Engine& engine,
                        const Coordinates& place);

}  // namespace tessera::rpc
