// The environment variables that tell a worker whom to call. Not arguments, which every user of
// the machine can read.
#pragma once

namespace tessera {

inline constexpr const char* kCoordinatorVariable = "TESSERA_WORKER_COORDINATOR";
inline constexpr const char* kRankVariable = "TESSERA_WORKER_RANK";
inline constexpr const char* kTokenVariable = "TESSERA_WORKER_TOKEN";

}  // namespace tessera
