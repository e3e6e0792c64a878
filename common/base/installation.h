#pragma once

#include <sched.h>
#include <sys/resource.h>

#include <filesystem>
#include <stdexcept>

namespace tessera {

// Where Tessera's parts are, in a build folder and once installed.
struct Installation {
  std::filesystem::path program_folder;

  static Installation OfThisProgram() {
    return {std::filesystem::read_symlink("/proc/self/exe").parent_path()};
  }

  // Throws if the tree lacks its LibTorch, of which the loader would name only a file.
  std::filesystem::path worker() const {
    const std::filesystem::path setup = program_folder / "tessera-setup";
    const std::filesystem::path torch = program_folder.parent_path() / "lib/tessera/torch";
    if (exists(setup) && !exists(torch / "lib/libtorch_cpu.so")) {
      throw std::runtime_error("LibTorch is missing from " + torch.string() + ": run " +
                               setup.string() + " to download it, or give that a LibTorch folder");
    }
    return program_folder / "tessera-worker";
  }
  std::filesystem::path built_in_model() const {
    return program_folder.parent_path() / "share/tessera/models/postcard";
  }
};

inline int AllowedCores() {
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof allowed, &allowed);
  return CPU_COUNT(&allowed);
}

// Each connection takes a descriptor, and shells allow 1024 of them unless asked.
inline void AllowManyConnections() {
  rlimit files = {};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

}  // namespace tessera
