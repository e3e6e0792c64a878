#include "worker/engine/host_memory.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include <absl/strings/str_split.h>

namespace tessera::engine {

int64_t HostMemoryBytes(const std::filesystem::path& root) {
  int64_t least = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // "ID:CONTROLLERS:PATH", with no controllers in v2.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() < 3 || (!fields[1].empty() && fields[1] != "memory")) continue;
    // A container may see its own group at the mount's top, and none of that path.
    std::filesystem::path folder = root / "sys/fs/cgroup" / fields[1];
    for (const std::filesystem::path& part : std::filesystem::path(fields[2])) {
      folder /= part.relative_path();
      std::ifstream file(folder / (fields[1].empty() ? "memory.max" : "memory.limit_in_bytes"));
      if (int64_t limit = 0; file >> limit) least = std::min(least, limit);  // It may say "max".
    }
  }
  return least;
}

}  // namespace tessera::engine
