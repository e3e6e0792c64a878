// What the server and its workers agree on outside their protocol.
#pragma once

namespace tessera {

// The environment variables that tell a worker which the server has started whom to call. Not
// arguments, which every user of the machine can read.
inline constexpr const char* kCoordinatorVariable = "TESSERA_SPAWNED_BY";
inline constexpr const char* kRankVariable = "TESSERA_SPAWNED_RANK";
inline constexpr const char* kTokenVariable = "TESSERA_SPAWNED_TOKEN";

// Both sides count the heartbeats that they have sent since they last heard anything, and not the
// time. So a process that has itself been stopped for a while does not blame the other.
inline constexpr int kBeatsPerTimeout = 5;

// The name of the fused form in which CUDA graphs hold the transfers between ranks too.
inline constexpr const char* kGraphTransfers = "graph_transfers";

}  // namespace tessera
