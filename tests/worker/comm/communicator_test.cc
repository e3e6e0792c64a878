// One suite for every transport.
#include "worker/comm/communicator.h"

#include <cstdlib>
#include <future>
#include <thread>

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include "common/base/child_process.h"
#include "common/base/files.h"
#include "common/launch/nccl_environment.h"
#include "tests/support/files.h"
#include "tests/support/in_process.h"
#include "tests/support/tensors.h"
#include "tests/worker/engine/test_device.h"
#include "worker/comm/transports.h"
#include "worker/engine/graph_transfers_check.h"

namespace tessera::testing {
namespace {

using comm::Communicator;

// With files where workers have the coordinator. For a process that ends without destructors.
Store& StoreInFolder(const std::filesystem::path& folder) {
  auto* store = new Store([folder](const std::string& key, const std::string& value) {
    EXPECT_TRUE(WriteWhole(folder / absl::BytesToHexString(key), value).ok());
  });
  std::thread([store, folder] {
    for (;; std::this_thread::sleep_for(std::chrono::milliseconds(5))) {
      for (const auto& file : std::filesystem::directory_iterator(folder)) {
        const std::string name = file.path().filename();
        if (name[0] != '.') store->Deliver(absl::HexStringToBytes(name), ReadFile(file));
      }
    }
  }).detach();
  return *store;
}

class CommunicatorTest : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "Nccl" && !at::hasCUDA()) GTEST_SKIP() << "there is no GPU";
  }

  // Runs `body` on each rank: on threads, or in copies of this process that run this same test.
  void OnRanks(int ranks, const std::function<void(Communicator&)>& body) {
    if (GetParam() == "InProcess") {
      const comm::Connector connect = comm::InProcessConnector();
      RunOnThreads(ranks, [&](int rank) { body(*connect("test", rank, ranks)); });
    } else if (const char* rank = std::getenv("TESSERA_TEST_RANK")) {
      SetNcclEnvironment({std::stoi(rank), /*is_on_one_host=*/true, /*shares_gpus=*/true});
      const auto device =
          GetParam() == "Nccl" ? engine::OpenCuda(0, Dtype::kFp32) : engine::OpenCpu();
      device_ = device->id();
      recording_device = device->recorder() ? device.get() : nullptr;
      const auto communicator = device->Connect(
          {&StoreInFolder(std::getenv("TESSERA_TEST_STORE"))})("test", std::stoi(rank), ranks);
      body(*communicator);
      // No rank leaves while another still needs it, and none runs destructors, like a worker.
      communicator->AllGather(Full({1}, 0), 0, std::vector<int64_t>(ranks, 1), "").cpu();
      std::fflush(stdout);
      std::_Exit(HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);
    } else {
      SpawnRanks(ranks);
    }
  }

  at::Tensor Full(at::IntArrayRef shape, double value, at::ScalarType dtype = at::kFloat) const {
    return at::full(shape, value, at::dtype(dtype).device(device_));
  }

  engine::Device* recording_device = nullptr;  // The rank's, if it has graphs.

 private:
  static void SpawnRanks(int ranks) {
    const ScratchFolder scratch;
    const auto& test = *::testing::UnitTest::GetInstance()->current_test_info();
    const std::string filter =
        absl::StrCat("--gtest_filter=", test.test_suite_name(), ".", test.name());
    std::vector<std::unique_ptr<ChildProcess>> children(ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      children[rank] = ChildProcess::Spawn({Program("worker_tests"), filter, "--gtest_brief=1"},
                                           {{"TESSERA_TEST_RANK", std::to_string(rank)},
                                            {"TESSERA_TEST_STORE", scratch.path()}})
                           .value();
    }
    for (const auto& child : children) ASSERT_EQ(child->Await().ToString(), "exited with status 0");
  }

  at::Device device_ = at::kCPU;
};

TEST_P(CommunicatorTest, GathersUnevenAndEmptySharesInRankOrder) {
  OnRanks(3, [&](Communicator& ranks) {
    const std::vector<int64_t> lengths = {2, 0, 1};
    const at::Tensor own = Full({2, lengths[ranks.rank()]}, ranks.rank(), at::kHalf);
    EXPECT_TRUE(
        IsClose(ranks.AllGather(own, 1, lengths, "test"), at::tensor({0, 0, 2}).expand({2, 3}), 0));
    EXPECT_EQ((ranks.TakeTraffic()[{"all_gather", "test"}].bytes), 2 * own.nbytes());
    EXPECT_TRUE(ranks.TakeTraffic().empty());
    EXPECT_EQ(ranks.Gather(own, 1, lengths, /*root=*/1, "test").defined(), ranks.rank() == 1);
  });
}

TEST_P(CommunicatorTest, TradesUnevenAndEmptyPartsWhileOtherRanksStayOut) {
  OnRanks(4, [&](Communicator& ranks) {
    if (ranks.rank() == 3) return;
    // Rank r has lengths[r] tokens, and ends with every token's widths[r] channels.
    const std::vector<int64_t> lengths = {1, 3, 2};
    const std::vector<int64_t> widths = {2, 0, 3};
    const at::Tensor whole = Full({int64_t{2} * 6 * 5}, 1).cumsum(0).view({2, 6, 5});
    const at::Tensor own = whole.split_with_sizes(lengths, 1)[ranks.rank()];
    std::vector<at::Tensor> sends = own.split_with_sizes(widths, 2);
    for (at::Tensor& send : sends) send = send.contiguous();
    const at::Tensor traded = Full({2, 6, widths[ranks.rank()]}, -1);
    const std::vector<at::Tensor> receives = traded.split_with_sizes(lengths, 1);
    receives[ranks.rank()].copy_(sends[ranks.rank()]);
    ranks.AllToAll(sends, receives, "test");
    EXPECT_TRUE(traded.equal(whole.split_with_sizes(widths, 2)[ranks.rank()]));
    EXPECT_EQ((ranks.TakeTraffic()[{"all_to_all", "test"}].bytes),
              4 * (own.numel() - sends[ranks.rank()].numel()));
  });
}

TEST_P(CommunicatorTest, SumsOverTheRanks) {
  OnRanks(3, [&](Communicator& ranks) {
    const at::Tensor values = Full({3, 5}, ranks.rank() + 1, at::kHalf);
    ranks.ConnectSums();
    ranks.AllReduce(values, "test");
    EXPECT_TRUE(IsClose(values, at::full({3, 5}, 6), 0));
    const comm::Traffic traffic = ranks.TakeTraffic();
    ASSERT_EQ(traffic.size(), 1);
    EXPECT_EQ(traffic.at({"all_reduce", "test"}).bytes, 40);
  });
}

TEST_P(CommunicatorTest, ScattersTheSumInUnevenAndEmptyRuns) {
  OnRanks(3, [&](Communicator& ranks) {
    const std::vector<int64_t> lengths = {2, 0, 3};
    const at::Tensor values = Full({5}, ranks.rank() + 1).cumsum(0);
    const at::Tensor expected = (6 * at::arange(1, 6)).split_with_sizes(lengths)[ranks.rank()];
    EXPECT_TRUE(ranks.ReduceScatter(values, lengths, "test").cpu().equal(expected.to(at::kFloat)));
  });
}

TEST_P(CommunicatorTest, LargeTensorsCrossBothWaysWithoutDeadlock) {
  OnRanks(2, [&](Communicator& ranks) {
    const int peer = 1 - ranks.rank();
    const at::Tensor received = Full({16 << 20}, -1);
    ranks.Exchange({{peer, Full({16 << 20}, ranks.rank())}}, {{peer, received}}).Wait();
    EXPECT_TRUE(received.eq(peer).all().item<bool>());
  });
}

TEST_P(CommunicatorTest, TransfersMatchInOrderWhileOtherRanksStayOut) {
  OnRanks(3, [&](Communicator& ranks) {
    std::vector<comm::Pending> transfers;
    const at::Tensor received = Full({20, 3}, -1);
    for (int i = 0; i < 20 && ranks.rank() != 1; ++i) {
      // The sender keeps no reference to its tensor, which is not contiguous either.
      transfers.push_back(ranks.rank() == 0
                              ? ranks.Exchange({{2, Full({3, 2}, i).select(1, 0)}}, {})
                              : ranks.Exchange({}, {{0, received[i]}}));
    }
    while (!transfers.empty()) transfers.pop_back();
    if (ranks.rank() != 2) return;
    EXPECT_TRUE(IsClose(received, at::arange(20).unsqueeze(1).expand({20, 3}), 0));
  });
}

TEST_P(CommunicatorTest, EightBitFloatsTravel) {
  OnRanks(2, [&](Communicator& ranks) {
    const at::Tensor own = Full({3}, ranks.rank() + 1).to(at::kFloat8_e4m3fn);
    const at::Tensor received = at::empty_like(own);
    ranks.Exchange({{1 - ranks.rank(), own}}, {{1 - ranks.rank(), received}}).Wait();
    EXPECT_TRUE(IsClose(received.to(at::kFloat), at::full({3}, 2 - ranks.rank()), 0));
  });
}

TEST_P(CommunicatorTest, TransfersReplayFromAGraph) {
  OnRanks(2, [&](Communicator& ranks) {
    TestDevice stand_in;
    engine::CheckGraphTransfers(recording_device != nullptr ? *recording_device : stand_in,
                                {.ranks = ranks, .sums = true});
  });
}

TEST(NullCommunicator, ZeroesWhatItReceivesAndNothingElse) {
  const auto alone = comm::NullConnector()("test", 0, 2);
  for (const int64_t first : {0, 1, 2, 4}) {
    const at::Tensor halves = at::ones({12}, at::kHalf);
    const at::Tensor floats = at::ones({2, 3});
    alone->Exchange({}, {{1, halves.narrow(0, first, 4)}, {1, floats}}).Wait();
    EXPECT_EQ(halves.narrow(0, first, 4).sum().item<float>() + floats.sum().item<float>(), 0);
    EXPECT_EQ(halves.sum().item<float>(), 8);
  }
}

INSTANTIATE_TEST_SUITE_P(Transport, CommunicatorTest,
                         ::testing::Values("InProcess", "Gloo", "Nccl"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace tessera::testing
