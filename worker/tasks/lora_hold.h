#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tessera::tasks {

struct LoraVersion {
  std::string name;
  uint64_t digest = 0;
};

// See LoraHold in worker.proto.
struct LoraHold {
  uint64_t request = 0;
  std::vector<LoraVersion> versions;
};

}  // namespace tessera::tasks
