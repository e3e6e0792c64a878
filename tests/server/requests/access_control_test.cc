#include "server/requests/access_control.h"

#include <vector>

#include <gmock/gmock.h>

#include "common/net/grpc_status.h"

namespace tessera::server {
namespace {

TEST(Gate, CountsStreamsUntilTheirPassesAreGone) {
  const Keyring keys({Secret{"only", "0123456789abcdef"}});
  Gate gate(keys, /*max_streams=*/1);
  const std::string key = "Bearer 0123456789abcdef";
  {
    const Gate::Pass first = gate.Enter(key);
    EXPECT_EQ(first.status, absl::OkStatus());
    EXPECT_EQ(RetryDelayOf(gate.Enter(key).status), absl::Seconds(1));
    // A stranger learns nothing of the load.
    EXPECT_TRUE(absl::IsUnauthenticated(gate.Enter("Bearer guess").status));
    EXPECT_EQ(gate.open_streams(), 1);
  }
  EXPECT_EQ(gate.open_streams(), 0);
  EXPECT_EQ(gate.Enter(key).status, absl::OkStatus());
}

TEST(Gate, LeavesRoomForOtherKeys) {
  const Keyring keys({Secret{"busy", "b"}, Secret{"quiet", "q"}});
  Gate gate(keys, /*max_streams=*/10);
  std::vector<Gate::Pass> passes(5);
  for (Gate::Pass& pass : passes) pass = gate.Enter("Bearer b");
  EXPECT_EQ(passes.back().key, "busy");
  EXPECT_THAT(gate.Enter("Bearer b").status.ToString(), ::testing::HasSubstr("this key's share"));
  for (int i = 0; i < 4; ++i)
    ASSERT_EQ(passes[i].upload->Resize(kMaxRequestBytes), absl::OkStatus());
  EXPECT_EQ(RetryDelayOf(passes[4].upload->Resize(kMaxRequestBytes)), absl::Seconds(1));

  const Gate::Pass quiet = gate.Enter("Bearer q");
  ASSERT_EQ(quiet.status, absl::OkStatus());
  EXPECT_EQ(quiet.upload->Resize(kMaxRequestBytes), absl::OkStatus());
}

}  // namespace
}  // namespace tessera::server
