#include <array>
#include <string>

#include "tests/support/in_process.h"
#include "tests/support/tensors.h"
#include "tests/worker/parallel/test_rank.h"
#include "worker/parallel/band_exchange.h"
#include "worker/parallel/stale_cache_pool.h"

namespace tessera::testing {
namespace {

Layout Displaced(int bands, PatchMode mode = PatchMode::kCorrectedAsyncGn) {
  return {.mesh = {.patch = bands}, .patch_mode = mode, .warmup_steps = 0, .comm_checkpoint = 9};
}

const parallel::StaleCache* CacheOf(TestRank& rank, int row) {
  return rank.row(row).stale->cache.get();
}

TEST(StaleCache, BatchesThatTakeTurnsKeepTheirOwnAndLeaveItToLaterJobs) {
  const comm::Connector connect = comm::InProcessConnector();
  const at::Tensor input = at::randn({2, 8, 5, 4});
  RunOnThreads(2, [&](int index) {
    TestRank rank(Displaced(2), index, connect, {0, 0}, /*replays=*/true);
    std::array<const parallel::StaleCache*, 2> caches = {};
    for (int job = 0; job < 2; ++job) {
      for (int step = 0; step < 3; ++step) {
        for (const int row : {0, 1}) {
          rank.Start(input, {row})();
          if (caches.at(row) == nullptr) caches.at(row) = CacheOf(rank, row);
          EXPECT_EQ(CacheOf(rank, row), caches.at(row));
        }
      }
      for (const int row : {0, 1}) rank.Restart(row);
    }
    EXPECT_NE(caches[0], caches[1]);
    EXPECT_EQ(rank.device().recordings, 4);  // Warm-up and displaced steps, for each cache.
  });
}

TEST(StaleCache, AGraphHoldsOneCopyOfIt) {
  const comm::Connector connect = comm::InProcessConnector();
  const at::Tensor input = at::randn({1, 32, 32, 4});
  RunOnThreads(2, [&](int index) {
    TestRank rank(Displaced(2), index, connect, {0}, /*replays=*/true);
    rank.device().FinishLoading();
    for (int step = 0; step < 3; ++step) rank.Start(input, {0})();
    const auto others =
        static_cast<double>(2 * (2 * input.nbytes() + rank.row(0).context.buffers()[0].nbytes()));
    EXPECT_LE(rank.device().TakeMemoryShares().held * TestDevice::kBytes,
              static_cast<double>(CacheOf(rank, 0)->bytes()) + others);
  });
}

// Rows join, leave, change places and wait, each with values still to send or under way.
TEST(StaleCache, RowsTakeTheirValuesFromBatchToBatch) {
  const std::vector<std::vector<int>> batches = {{0, 1}, {2}, {0, 1},    {2},    {1, 2},
                                                 {2, 1}, {0}, {0, 1, 2}, {1, 0}, {0, 2}};
  at::manual_seed(0);
  const at::Tensor inputs = at::randn({1, 3, 13, 5, 4}) + at::randn({10, 3, 13, 5, 4}) * 0.1;
  const auto run = [&](const Layout& layout, bool replays, bool alone) {
    const comm::Connector connect = comm::InProcessConnector();
    nn::Tensors rows;
    RunOnThreads(3, [&](int index) {
      TestRank rank(layout, index, connect, {0, 0, 0}, replays);
      const auto step = [&](const at::Tensor& input, const std::vector<int>& batch) {
        const at::Tensor output = rank.Start(input, batch)();
        if (index == 0) rows.push_back(output);
      };
      for (int64_t i = 0; i < std::ssize(batches); ++i) {
        if (!alone) step(inputs[i], batches[i]);
        for (const int row : alone ? batches[i] : std::vector<int>()) step(inputs[i], {row});
      }
    });
    return at::cat(rows);
  };
  for (const PatchMode mode : {PatchMode::kCorrectedAsyncGn, PatchMode::kNoSync}) {
    const at::Tensor expected = run(Displaced(3, mode), /*replays=*/false, /*alone=*/true);
    EXPECT_TRUE(IsClose(run(Displaced(3, mode), false, false), expected));
    EXPECT_TRUE(IsClose(run(Displaced(3, mode), true, false), expected));
  }
  // A codec magnifies the rounding that differs between batch sizes, so these have the same.
  Layout lossy = Displaced(3);
  lossy.wire = Wire::kInt4;
  EXPECT_TRUE(IsClose(run(lossy, true, false), run(lossy, false, false)));
}

TEST(StaleCache, ARankWithoutABandEvictsAsTheOthersDo) {
  const comm::Connector connect = comm::InProcessConnector();
  std::array<std::string, 3> recorded;
  RunOnThreads(3, [&](int index) {
    TestRank rank(Displaced(3), index, connect, {0}, /*replays=*/true);
    rank.device().scratch_bytes = 100'000'000;
    rank.set_graph_budget(350'000'000);
    // Only the images of 16 rows have three bands.
    for (const int64_t height : {16, 2, 3, 16, 1, 2, 3, 16}) {
      const int before = rank.device().recordings;
      rank.Start(at::zeros({1, height, 4, 4}), {0})();
      rank.Restart(0);
      rank.graphs().EndPlan();
      if (height == 16) recorded.at(index) += rank.device().recordings > before ? 'R' : '-';
    }
  });
  for (const std::string& own : recorded) EXPECT_EQ(own, "R-R");
}

// Notes a `<` when a transfer starts and a `>` when it is waited for.
class OrderWatcher final : public comm::Communicator {
 public:
  explicit OrderWatcher(std::string& events) : Communicator(0, 2), events_(events) {}

 protected:
  std::function<void()> Start(const comm::Transfers& /*sends*/,
                              const comm::Transfers& /*receives*/) override {
    events_ += '<';
    return [this] { events_ += '>'; };
  }

 private:
  std::string& events_;
};

TEST(StaleCache, AGraphSendsItsLaterBucketsInTheNextStepAndJoinsAll) {
  std::string events;
  OrderWatcher link(events);
  Layout layout = Displaced(2);
  layout.comm_checkpoint = 1;
  parallel::StaleCache cache(/*batch_size=*/1, /*band=*/0, comm::Codec(Wire::kNone));
  std::vector<void*> buffers;
  for (const bool is_warm_up : {true, false}) {
    events.clear();
    parallel::BandExchange exchange({{4, 1}, 0, 2}, {&link, &link}, layout,
                                    {&cache, is_warm_up, /*is_self_contained=*/true});
    for (const char layer : {'a', 'b', 'c', 'd'}) {
      buffers.push_back(exchange.ExchangeKeysValues(at::ones({1, 2, 1, 8}), 0).data_ptr());
      events += layer;
    }
    exchange.Finish();
  }
  EXPECT_EQ(events, "<<a<b<>c>d>>");
  EXPECT_TRUE(std::equal(buffers.begin(), buffers.begin() + 4, buffers.begin() + 4));
}

// As Gloo is.
class FewTransfers final : public comm::Communicator {
 public:
  FewTransfers(std::unique_ptr<Communicator> inner, size_t& most_sends)
      : Communicator(inner->rank(), inner->size()),
        inner_(std::move(inner)),
        most_sends_(most_sends) {}

  bool prefers_few_transfers() const override { return true; }

 protected:
  std::function<void()> Start(const comm::Transfers& sends,
                              const comm::Transfers& receives) override {
    most_sends_ = std::max(most_sends_, sends.size());
    const auto pending = std::make_shared<comm::Pending>(inner_->Exchange(sends, receives));
    return [pending] { pending->Wait(); };
  }

 private:
  std::unique_ptr<Communicator> inner_;
  size_t& most_sends_;
};

TEST(StaleCache, TravelsPackedWhereEachTransferCosts) {
  const comm::Connector direct = comm::InProcessConnector();
  const comm::Connector other = comm::InProcessConnector();
  const at::Tensor inputs = at::randn({3, 2, 9, 5, 4});
  RunOnThreads(2, [&](int index) {
    size_t most_sends = 0;
    TestRank plain(Displaced(2), index, direct);
    TestRank packing(Displaced(2), index, [&](const std::string& name, int rank, int size) {
      return std::make_unique<FewTransfers>(other(name, rank, size), most_sends);
    });
    for (const at::Tensor& input : inputs.unbind()) {
      const at::Tensor expected = plain.Start(input)();
      EXPECT_TRUE(packing.Start(input)().equal(expected));
    }
    EXPECT_EQ(most_sends, 3);  // A bucket's halos, K/V and moments.
  });
}

TEST(StaleCache, Fp8HalosBypassTheCodec) {
  const comm::Connector connect = comm::InProcessConnector();
  const at::Tensor steps = at::randn({3, 2, 4, 5, 7}).to(at::kFloat8_e4m3fn);
  for (const PatchMode mode : {PatchMode::kStaleGn, PatchMode::kFullSync}) {
    RunOnThreads(2, [&](int band) {
      const auto link = connect("test", band, 2);
      Layout layout = Displaced(2, mode);
      layout.wire = Wire::kInt2;
      parallel::StaleCache cache(/*batch_size=*/2, band, comm::Codec(layout.wire));
      for (int step = 0; step < 3; ++step) {
        parallel::BandExchange exchange({{4, 5}, 0, 2}, {link.get(), link.get()}, layout,
                                        {&cache, /*is_warm_up=*/step == 0});
        const at::Tensor x = steps[step].narrow(1, int64_t{2} * band, 2).contiguous();
        const auto halos = exchange.ExchangeHalos(x, 1, 1);
        const int sent = layout.is_displaced() ? std::max(0, step - 1) : step;
        EXPECT_TRUE(IsClose((band == 0 ? halos.from_below : halos.from_above).to(at::kFloat),
                            steps[sent].narrow(1, 2 - band, 1).to(at::kFloat), 0));
        if (layout.is_displaced())
          (band == 0 ? halos.to_below : halos.to_above).copy_(x.narrow(1, 1 - band, 1));
        exchange.Finish();
      }
    });
  }
}

}  // namespace
}  // namespace tessera::testing
