#pragma once

#include <cstdint>
#include <filesystem>

namespace tessera::engine {

// The machine's memory, or the lowest limit of this process's cgroup, v1 or v2, and those above it.
// `root` has /proc and /sys.
int64_t HostMemoryBytes(const std::filesystem::path& root = "/");

}  // namespace tessera::engine
