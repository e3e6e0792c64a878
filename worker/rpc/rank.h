#pragma once

#include <optional>
#include <string>

#include "worker/rpc/coordinator_link.h"

namespace tessera::rpc {

struct RankOptions {
  CoordinatorLink::Options link;  // Its greeting gets the version and the process id.
  // In place of the coordinator's.
  std::optional<ModelFiles> files;
  int threads = 1;          // Unless the coordinator says.
  int workers_on_host = 0;  // 0 if all are on this one.
  // Where the other ranks reach this one; default: its address on the route to the coordinator.
  std::optional<std::string> own_address;
};

// Makes this process one rank for one start of its group. It dies with its parent.
[[noreturn]] void RunRank(RankOptions options);

}  // namespace tessera::rpc
