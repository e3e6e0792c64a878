#include <gtest/gtest.h>

#include "tests/worker/engine/test_device.h"

namespace tessera::testing {
namespace {

// 100,000 bytes are free after loading.
class DeviceMemory : public ::testing::Test {
 protected:
  DeviceMemory() {
    device.Allocate(900'000);
    device.FinishLoading();
  }

  void Use(int64_t bytes) {
    device.Allocate(bytes);
    device.Allocate(-bytes);
  }

  TestDevice device;
};

TEST_F(DeviceMemory, UncountedPeaksAreNotChargedButThoseAroundThemAre) {
  Use(20'000);
  device.Uncounted([&] {
    Use(70'000);
    device.Uncounted([&] { Use(80'000); });
    Use(60'000);
  });
  EXPECT_DOUBLE_EQ(device.TakeMemoryShares().plan, 0.2);
  EXPECT_THROW(device.Uncounted([] { throw std::runtime_error("a trial"); }), std::runtime_error);
  Use(10'000);
  EXPECT_DOUBLE_EQ(device.TakeMemoryShares().plan, 0.1);
}

TEST_F(DeviceMemory, APlanPaysForItsOwnGraphsOnly) {
  device.Uncounted([&] {
    device.Allocate(25'000);
    device.SetGraphMemory(
        {.all_bytes = 60'000, .idle_tensor_bytes = 20'000, .used_scratch_bytes = 15'000});
  });
  Use(10'000);
  const engine::MemoryShares shares = device.TakeMemoryShares();
  EXPECT_DOUBLE_EQ(shares.plan, 0.3);
  EXPECT_DOUBLE_EQ(shares.held, 0.6);
}

}  // namespace
}  // namespace tessera::testing
