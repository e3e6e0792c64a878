#include "common/launch/gpu_host.h"

#include <dlfcn.h>

#include <fstream>
#include <set>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "common/base/log.h"

namespace tessera {
namespace {

// The bus shows a card that has no driver, and in a container one that was not passed in.
bool HasNvidiaCard(const std::filesystem::path& root) {
  std::error_code none;
  for (const auto& device :
       std::filesystem::directory_iterator(root / "sys/bus/pci/devices", none)) {
    std::string vendor;
    std::string kind;
    std::ifstream(device.path() / "vendor") >> vendor;
    std::ifstream(device.path() / "class") >> kind;
    // That one is set aside for a virtual machine.
    if (read_symlink(device.path() / "driver", none).filename() == "vfio-pci") continue;
    if (vendor == "0x10de" && kind.starts_with("0x03")) return true;
  }
  return false;
}

// WSL2 has one device for the GPUs of all makers, so it is the driver's library that tells. A
// container there has it wherever the loader looks.
bool HasWslGpu(const std::filesystem::path& root) {
  std::error_code none;
  return exists(root / "dev/dxg", none) && (exists(root / "usr/lib/wsl/lib/libcuda.so.1", none) ||
                                            dlopen("libcuda.so.1", RTLD_LAZY) != nullptr);
}

// CUDA reads the list up to the first entry that is no GPU.
bool HidesAllGpus(const std::optional<std::string>& visible) {
  return visible && (visible->empty() || visible->starts_with('-') || *visible == "NoDevFiles");
}

std::string QuoteVisible(const std::string& visible) {
  return absl::StrCat("CUDA_VISIBLE_DEVICES is \"", visible, "\"");
}

}  // namespace

GpuHost GpuHost::Detect(const std::filesystem::path& root, const Environment& environment) {
  std::error_code none;
  GpuHost host = {
      .has_gpu = exists(root / "dev/nvidiactl", none) || HasWslGpu(root) || HasNvidiaCard(root),
      .build_has_cuda = TESSERA_HAS_CUDA != 0};
  const auto visible = environment.find("CUDA_VISIBLE_DEVICES");
  if (visible != environment.end()) host.visible_devices = visible->second;
  return host;
}

std::string GpuHost::WhyGpuIsUnused() const {
  constexpr const char* kUnused = "this host's GPU is not used, since ";
  if (!has_gpu) return "";
  if (!build_has_cuda) return absl::StrCat(kUnused, "Tessera was built without CUDA");
  return HidesAllGpus(visible_devices) ? kUnused + QuoteVisible(*visible_devices) : "";
}

std::string GpuHost::WhyCudaFails(int driver_version, int runtime_version,
                                  const std::string& cuda_error) const {
  if (HidesAllGpus(visible_devices))
    return QuoteVisible(*visible_devices) + ", which hides them all: unset it";
  const int needed = runtime_version / 1000;
  const std::string driver =
      absl::StrCat("NVIDIA's driver for CUDA ", needed, needed == 13 ? " (580 or later)" : "");
  constexpr const char* kPassIn = "start a container with --gpus all";
  if (driver_version == 0) {
    return absl::StrCat(has_gpu ? "there is one, but no libcuda.so.1" : "none is in sight",
                        ": install ", driver, ", ", kPassIn);
  }
  if (driver_version / 1000 < needed) {
    return absl::StrCat("the driver is for CUDA ", driver_version / 1000, ".",
                        driver_version % 1000 / 10, ": install ", driver);
  }
  return absl::StrCat("CUDA says \"", cuda_error, "\"",
                      visible_devices ? ", and " + QuoteVisible(*visible_devices) : "",
                      ": see what nvidia-smi says, ask a scheduler for a GPU, ", kPassIn);
}

void LogUnusedGpu() {
  if (const std::string why = GpuHost::Detect().WhyGpuIsUnused(); !why.empty()) Log(why);
}

std::string WhyCardIsUnsupported(int capability, const std::string& nvcc_flags) {
  std::set<int> compiled;
  for (absl::string_view word : absl::StrSplit(nvcc_flags, absl::ByAnyChar(";, "))) {
    // Machine code serves the later cards of its generation, and PTX all later cards.
    const bool is_ptx = absl::ConsumePrefix(&word, "code=compute_");
    if (!is_ptx && !absl::ConsumePrefix(&word, "code=sm_")) continue;
    const int target = std::stoi(std::string(word));
    if (target <= capability && (is_ptx || target / 10 == capability / 10)) return "";
    compiled.insert(target);
  }
  if (compiled.empty()) return "";
  const auto dotted = [](int number) { return absl::StrCat(number / 10, ".", number % 10); };
  const auto append = [&](std::string* list, int number) { *list += dotted(number); };
  return absl::StrCat("has compute capability ", dotted(capability),
                      ", and this LibTorch has code only for ",
                      absl::StrJoin(compiled, ", ", append));
}

}  // namespace tessera
