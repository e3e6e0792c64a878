#include "worker/comm/nccl_network.h"

#include <sys/resource.h>

#include <fstream>
#include <iterator>
#include <set>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

namespace tessera::comm {
namespace {

// NCCL closes each adapter that has no port for it.
std::set<std::string> OpenAdapters(const std::filesystem::path& root) {
  std::set<std::string> adapters;
  std::error_code none;
  for (const auto& link : std::filesystem::directory_iterator(root / "proc/self/fd", none)) {
    const std::filesystem::path file = read_symlink(link.path(), none);
    if (!file.string().starts_with("/dev/infiniband/uverbs")) continue;
    std::string name = file.filename();
    std::ifstream(root / "sys/class/infiniband_verbs" / name / "ibdev") >> name;
    adapters.insert(name);
  }
  return adapters;
}

NcclNetwork WithoutRdma(const std::filesystem::path& root, const Environment& settings) {
  const auto has_files = [&](const char* folder) {
    std::error_code none;
    return std::filesystem::directory_iterator(root / folder, none) !=
           std::filesystem::directory_iterator();
  };
  std::ifstream maps(root / "proc/self/maps");
  const std::string libraries(std::istreambuf_iterator<char>(maps), {});
  if (absl::EqualsIgnoreCase(NcclSetting(settings, "NCCL_NET"), "Socket"))
    return {"TCP, as NCCL_NET asks"};
  if (absl::StrContains(libraries, "libnccl-net"))
    return {"NCCL's network plugin, or TCP if that failed to start: NCCL_DEBUG=INFO tells which"};
  if (NcclSetting(settings, "NCCL_IB_DISABLE") == "1") return {"TCP, as NCCL_IB_DISABLE asks"};
  if (!has_files("sys/class/infiniband") && !has_files("sys/class/infiniband_verbs"))
    return {"TCP: this host has no RDMA adapter"};
  const char* cause =
      !has_files("dev/infiniband")
          ? "/dev/infiniband is missing: pass it to the container, or set the chart's rdma.resource"
      : !absl::StrContains(libraries, "libibverbs")
          ? "libibverbs is missing: install libibverbs1 and ibverbs-providers"
          : "NCCL found no active port: see ibv_devinfo, NCCL_IB_HCA and ibverbs-providers";
  return {absl::StrCat("TCP, though this host has an RDMA adapter, since ", cause), true};
}

}  // namespace

NcclNetwork NcclNetwork::OfThisProcess(const std::filesystem::path& root,
                                       const Environment& settings) {
  const std::set<std::string> adapters = OpenAdapters(root);
  NcclNetwork network = adapters.empty()
                            ? WithoutRdma(root, settings)
                            : NcclNetwork{"RDMA (" + absl::StrJoin(adapters, ", ") + ")"};
  network.advice = absl::StrCat(
      "The hosts must reach each other on any TCP port of the interface NCCL_SOCKET_IFNAME, and "
      "all use the same network. This one has ",
      network.description);
  if (!adapters.empty()) {
    network.advice +=
        ", which needs `ulimit -l unlimited` or the capability IPC_LOCK; NCCL_IB_DISABLE=1 does "
        "without it";
  }
  return network;
}

void AllowLockedMemory() {
  rlimit locked = {};
  getrlimit(RLIMIT_MEMLOCK, &locked);
  locked.rlim_cur = locked.rlim_max;
  setrlimit(RLIMIT_MEMLOCK, &locked);
}

}  // namespace tessera::comm
