// What is decided and said about NCCL's hosts, with folders in place of their files.
#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "worker/comm/nccl_network.h"
#include "worker/comm/nccl_peers.h"

namespace tessera::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

void AddHostFile(const std::filesystem::path& file, const std::string& text = "") {
  create_directories(file.parent_path());
  WriteFile(file, text);
}

comm::NcclPeer PeerThatOpens(const std::string& gpu, const std::vector<std::string>& devices,
                             const Environment& settings = {}) {
  const ScratchFolder root;
  for (const char* common : {"nvidiactl", "nvidia-uvm", "shm"}) AddHostFile(root / "dev" / common);
  for (const std::string& device : devices) AddHostFile(root / "dev" / device);
  return comm::NcclPeer::OfThisProcess(gpu, root.path(), settings);
}

comm::Introductions Introduce(const comm::NcclPeer& a, const comm::NcclPeer& b) {
  return {comm::NcclTransport(a).introduction, comm::NcclTransport(b).introduction};
}
std::string ObstacleOf(const comm::NcclPeer& a, const comm::NcclPeer& b) {
  return comm::NcclTransport(a).obstacle(Introduce(a, b));
}
std::string AdviceFor(const comm::NcclPeer& a, const comm::NcclPeer& b) {
  return comm::NcclTransport(a).advice(Introduce(a, b));
}

TEST(NcclPeers, TasksThatAreFencedOffFromEachOthersGpusAreRefused) {
  const comm::NcclPeer first = PeerThatOpens("a", {"nvidia0"});
  comm::NcclPeer second = PeerThatOpens("b", {"nvidia1"});
  EXPECT_THAT(ObstacleOf(first, second), HasSubstr("--gpus-per-task"));
  second.host_id = "another";
  EXPECT_EQ(ObstacleOf(first, second), "");

  const auto both = [](const std::vector<std::string>& devices) {
    return ObstacleOf(PeerThatOpens("a", devices), PeerThatOpens("b", devices));
  };
  EXPECT_EQ(both({"nvidia0", "nvidia1"}), "");
  EXPECT_EQ(both({}), "");  // WSL2.
  const Environment disabled = {{"NCCL_P2P_DISABLE", "1"}};
  EXPECT_EQ(ObstacleOf(PeerThatOpens("a", {"nvidia0"}, disabled),
                       PeerThatOpens("b", {"nvidia1"}, disabled)),
            "");
}

TEST(NcclPeers, RanksShareAGpuOnlyAsIfFromTwoHosts) {
  const auto rank = [](int number, bool shares_gpus) {
    return PeerThatOpens("a", {"nvidia0"}, NcclEnvironment({number, true, shares_gpus}, {}));
  };
  EXPECT_THAT(ObstacleOf(rank(0, false), rank(1, false)), HasSubstr("the same GPU (a)"));
  EXPECT_EQ(ObstacleOf(rank(0, true), rank(1, true)), "");
}

TEST(NcclPeers, AdviceFitsThePathsBetweenThem) {
  const comm::NcclPeer first = PeerThatOpens("a", {});
  comm::NcclPeer second = PeerThatOpens("b", {});
  EXPECT_THAT(AdviceFor(first, second), HasSubstr("NCCL_P2P_DISABLE=1"));
  EXPECT_THAT(AdviceFor(first, second), Not(HasSubstr("NCCL_SOCKET_IFNAME")));
  EXPECT_FALSE(comm::NcclTransport(first).log_network(Introduce(first, second)));
  second.host = second.host_id = "another";
  EXPECT_THAT(AdviceFor(first, second), Not(HasSubstr("NCCL_P2P_DISABLE")));
  EXPECT_THAT(AdviceFor(first, second), HasSubstr("NCCL_SOCKET_IFNAME"));
  EXPECT_TRUE(comm::NcclTransport(first).log_network(Introduce(first, second)));
}

TEST(NcclNetwork, NamesEachThingThatRdmaStillLacks) {
  const ScratchFolder root;
  const auto expect = [&](const char* words, bool wastes, const Environment& settings = {}) {
    const auto network = comm::NcclNetwork::OfThisProcess(root.path(), settings);
    EXPECT_THAT(network.description, HasSubstr(words));
    EXPECT_EQ(network.wastes_adapter, wastes) << words;
  };
  expect("TCP: this host has no RDMA adapter", false);
  AddHostFile(root / "sys/class/infiniband_verbs/uverbs2/ibdev", "mlx5_2\n");
  expect("/dev/infiniband is missing", true);
  expect("TCP, as NCCL_IB_DISABLE asks", false, {{"NCCL_IB_DISABLE", "1"}});
  expect("TCP, as NCCL_NET asks", false, {{"NCCL_NET", "socket"}});
  AddHostFile(root / "dev/infiniband/uverbs2");
  expect("install libibverbs1", true);
  AddHostFile(root / "proc/self/maps", "7f00-7f01 r-xp 0 08:01 5 /usr/lib/libibverbs.so.1.14\n");
  expect("no active port", true);
  AddHostFile(root / "proc/self/maps", "7f00-7f01 r-xp 0 08:01 6 /opt/lib/libnccl-net.so\n");
  expect("plugin", false);
  create_directories(root / "proc/self/fd");
  std::filesystem::create_symlink("/dev/infiniband/uverbs2", root / "proc/self/fd/9");
  expect("RDMA (mlx5_2)", false);
  EXPECT_THAT(comm::NcclNetwork::OfThisProcess(root.path(), {}).advice, HasSubstr("IPC_LOCK"));
}

}  // namespace
}  // namespace tessera::testing
