// What the server and its workers agree on outside their protocol.
#pragma once

#include <map>
#include <string>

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

// The variables that NCCL needs in a rank whose peers are all on its host.
inline std::map<std::string, std::string> NcclOnOneHost(int rank, bool ranks_share_gpus) {
  if (!ranks_share_gpus) return {{"NCCL_SOCKET_IFNAME", "lo"}};
  // NCCL refuses two ranks on one GPU unless they seem to be on different hosts.
  return {{"NCCL_SOCKET_IFNAME", "lo"},
          {"NCCL_HOSTID", "tessera-rank" + std::to_string(rank)},
          {"NCCL_IB_DISABLE", "1"}};
}

}  // namespace tessera
