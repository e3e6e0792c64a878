#include "server/runtime/load_meter.h"

#include <gtest/gtest.h>

namespace tessera::server {
namespace {

TEST(LoadMeter, CountsThePartOfEachSpellThatIsInItsWindow) {
  const absl::Duration window = LoadMeter::kWindow;
  const absl::Time start = absl::UnixEpoch();
  LoadMeter meter;
  EXPECT_EQ(meter.Share(start), 0);
  meter.Record(10 * window, start);
  EXPECT_EQ(meter.Share(start), 1);
  meter.Record(window / 4, start + window / 2);
  EXPECT_EQ(meter.Share(start + window / 2), 0.75);
  EXPECT_EQ(meter.Share(start + window), 0.25);
  EXPECT_EQ(meter.Share(start + 2 * window), 0);
}

}  // namespace
}  // namespace tessera::server
