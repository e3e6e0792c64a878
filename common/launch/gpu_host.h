// Whether this host has a GPU, and why one cannot be used. Nothing here asks CUDA, which only
// workers link, and which a process that forks must not have started.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "common/base/environment.h"

namespace tessera {

struct GpuHost {
  // Any sign of an NVIDIA GPU, even one without a driver: to fail on that and say why is better
  // than to take a hundred times as long on the CPU.
  bool has_gpu = false;
  bool build_has_cuda = true;
  std::optional<std::string> visible_devices;  // CUDA_VISIBLE_DEVICES.

  static GpuHost Detect(const std::filesystem::path& root = "/",
                        const Environment& environment = CurrentEnvironment());

  // The choice that keeps Tessera off a GPU that is there, as a line for the log, or else nothing.
  std::string WhyGpuIsUnused() const;
  bool defaults_to_gpu() const { return has_gpu && WhyGpuIsUnused().empty(); }

  // The cause and the cure, once CUDA has found no device and said `cuda_error`. Versions are
  // CUDA's numbers, such as 13000, and the driver's is 0 if its library is missing.
  std::string WhyCudaFails(int driver_version, int runtime_version,
                           const std::string& cuda_error) const;
};

// Whether the default device is a GPU.
inline bool HasGpu() { return GpuHost::Detect().defaults_to_gpu(); }
// For a rank on the CPU.
void LogUnusedGpu();

// Why code that nvcc compiled with `nvcc_flags` cannot run on a card of `capability` (86 for 8.6),
// or nothing if it can.
std::string WhyCardIsUnsupported(int capability, const std::string& nvcc_flags);

}  // namespace tessera
