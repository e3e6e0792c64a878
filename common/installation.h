#pragma once

#include <filesystem>

namespace tessera {

// Where Tessera's parts are, in a build folder and once installed.
struct Installation {
  std::filesystem::path program_folder;

  static Installation OfThisProgram() {
    return {std::filesystem::read_symlink("/proc/self/exe").parent_path()};
  }

  std::filesystem::path worker() const { return program_folder / "tessera-worker"; }
  std::filesystem::path built_in_model() const {
    return program_folder.parent_path() / "share/tessera/models/postcard";
  }
};

// Without asking CUDA, which only workers link.
inline bool HasGpu() { return std::filesystem::exists("/dev/nvidiactl"); }

}  // namespace tessera
