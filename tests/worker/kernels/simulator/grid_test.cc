#include "tests/worker/kernels/simulator/grid.h"

#include <array>
#include <stdexcept>

#include <gtest/gtest.h>

namespace tessera::testing::simulator {
namespace {

// How many threads of two blocks find what the same lane of the other warp wrote.
int CountDeliveries(bool with_barrier) {
  std::array<std::array<bool, 64>, 2> written = {};
  int deliveries = 0;
  RunGrid(2, 64, [&] {
    written[BlockIndex()][ThreadIndex()] = true;
    ExchangeInWarp(0, 1);
    if (with_barrier) AwaitBlock();
    deliveries += int{written[BlockIndex()][ThreadIndex() ^ 32]};
  });
  return deliveries;
}

TEST(Grid, OnlyABarrierOrdersWarps) {
  EXPECT_EQ(CountDeliveries(/*with_barrier=*/true), 128);
  EXPECT_EQ(CountDeliveries(/*with_barrier=*/false), 64);
}

TEST(Grid, LanesExchangeWithinTheirWarp) {
  std::array<float, 64> received = {};
  RunGrid(1, 64, [&] {
    const unsigned thread = ThreadIndex();
    received[thread] = ExchangeInWarp(static_cast<float>(thread), 5);
  });
  for (unsigned thread = 0; thread < 64; ++thread) EXPECT_EQ(received[thread], thread ^ 5);
}

TEST(Grid, RefusesWaitsThatSomeThreadsSkip) {
  const auto partial_barrier = [] {
    if (ThreadIndex() < 32) AwaitBlock();
  };
  const auto partial_shuffle = [] {
    if (ThreadIndex() != 3) ExchangeInWarp(0, 1);
  };
  EXPECT_THROW(RunGrid(1, 64, partial_barrier), std::logic_error);
  EXPECT_THROW(RunGrid(1, 64, partial_shuffle), std::logic_error);
}

}  // namespace
}  // namespace tessera::testing::simulator
