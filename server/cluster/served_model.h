#pragma once

#include "server/cluster/cluster_options.h"
#include "server/cluster/memory_limit.h"
#include "tessera/v1/tessera.pb.h"

namespace tessera::server {

// Adds to what the workers say of the model what only the server knows: its name and the limits, to
// which the defaults are then held.
v1::ModelInfo AsServed(v1::ModelInfo model, const ClusterOptions& options,
                       const MemoryLimit& memory);

}  // namespace tessera::server
