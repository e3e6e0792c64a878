#include "worker/comm/nccl_peers.h"

#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <functional>
#include <optional>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <nlohmann/json.hpp>

#include "common/base/log.h"
#include "common/base/text.h"
#include "worker/comm/nccl_network.h"

namespace tessera::comm {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NcclPeer, host, host_id, gpu, shared_memory, tries_peer_to_peer,
                                   device_files)

namespace {

using PeerTest = bool (*)(const NcclPeer&, const NcclPeer&);

// One of the first two ranks that pass the test together.
std::optional<NcclPeer> FindPair(const Introductions& introductions, PeerTest test) {
  std::vector<NcclPeer> earlier;
  for (const std::string& introduction : introductions) {
    const auto peer = nlohmann::json::parse(introduction).get<NcclPeer>();
    if (std::ranges::any_of(earlier, std::bind_front(test, peer))) return peer;
    earlier.push_back(peer);
  }
  return std::nullopt;
}

bool AreOnTwoHosts(const NcclPeer& a, const NcclPeer& b) { return a.host != b.host; }
bool AreOnOneGpu(const NcclPeer& a, const NcclPeer& b) {
  return a.host_id == b.host_id && a.gpu == b.gpu;
}
bool TryPeerToPeer(const NcclPeer& a, const NcclPeer& b) {
  return a.host_id == b.host_id && a.shared_memory == b.shared_memory &&
         (a.tries_peer_to_peer || b.tries_peer_to_peer);
}
// NCCL assumes that it can map the memory of a GPU that it cannot see, which holds for one that
// CUDA_VISIBLE_DEVICES hides, and not for one that a cgroup forbids.
bool AreFencedOff(const NcclPeer& a, const NcclPeer& b) {
  return TryPeerToPeer(a, b) && !a.device_files.empty() && !b.device_files.empty() &&
         std::ranges::find_first_of(a.device_files, b.device_files) == a.device_files.end();
}

std::string NcclObstacle(const Introductions& peers) {
  if (const std::optional<NcclPeer> peer = FindPair(peers, AreOnOneGpu)) {
    return absl::StrCat("two ranks on ", peer->host, " have the same GPU (", peer->gpu,
                        "), which NCCL refuses: run no more ranks there than it has GPUs, and let "
                        "CUDA_VISIBLE_DEVICES show them all");
  }
  if (const std::optional<NcclPeer> peer = FindPair(peers, AreFencedOff)) {
    return absl::StrCat(
        "the ranks on ", peer->host,
        " may not open each other's GPUs, as under Slurm's --gpus-per-task or with a container for "
        "each GPU, and NCCL fails there: ask for --gpus-per-node with --gpu-bind none, or use one "
        "container, or set NCCL_P2P_DISABLE=1 for slower transfers through the host's memory");
  }
  return "";
}

std::string NcclAdvice(const Introductions& peers) {
  std::string advice;
  if (FindPair(peers, TryPeerToPeer)) {
    advice +=
        "Peer-to-peer between a host's GPUs may be broken, as by PCIe ACS or an IOMMU: turn those "
        "off, or set NCCL_P2P_DISABLE=1. ";
  }
  if (FindPair(peers, AreOnTwoHosts)) advice += NcclNetwork::OfThisProcess().advice + ". ";
  return advice + "NCCL_DEBUG=INFO tells more";
}

bool LogNcclNetwork(const Introductions& peers) {
  if (!FindPair(peers, AreOnTwoHosts)) return false;
  const NcclNetwork network = NcclNetwork::OfThisProcess();
  const std::string line = "transfers between hosts use " + network.description;
  network.wastes_adapter ? Warn(line) : Log(line);
  return true;
}

}  // namespace

NcclPeer NcclPeer::OfThisProcess(const std::string& gpu, const std::filesystem::path& root,
                                 const Environment& settings) {
  utsname system = {};
  uname(&system);
  std::string boot;
  std::ifstream(root / "proc/sys/kernel/random/boot_id") >> boot;
  struct stat shared_memory = {};
  stat((root / "dev/shm").c_str(), &shared_memory);
  const std::string host_id = NcclSetting(settings, "NCCL_HOSTID");
  const std::string level = absl::AsciiStrToUpper(NcclSetting(settings, "NCCL_P2P_LEVEL"));
  NcclPeer own = {.host = AsUtf8(system.nodename),
                  .host_id = AsUtf8(host_id.empty() ? system.nodename + boot : host_id),
                  .gpu = gpu,
                  .shared_memory = absl::StrCat(shared_memory.st_dev),
                  .tries_peer_to_peer = NcclSetting(settings, "NCCL_P2P_DISABLE") != "1" &&
                                        level != "LOC" && level != "0"};
  std::error_code none;
  for (const auto& file : std::filesystem::directory_iterator(root / "dev", none)) {
    const std::string name = file.path().filename();
    // Unlike opening it, this wakes no GPU, and the kernel asks the cgroup all the same.
    if (name.starts_with("nvidia") && absl::ascii_isdigit(name[6]) &&
        access(file.path().c_str(), R_OK | W_OK) == 0) {
      own.device_files.insert(name);
    }
  }
  return own;
}

Transport NcclTransport(const NcclPeer& own) {
  return {.introduction = nlohmann::json(own).dump(),
          .obstacle = NcclObstacle,
          .advice = NcclAdvice,
          .log_network = LogNcclNetwork};
}

}  // namespace tessera::comm
