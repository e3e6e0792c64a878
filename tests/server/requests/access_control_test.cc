#include "server/requests/access_control.h"

#include <vector>

#include <gmock/gmock.h>

#include "common/net/grpc_status.h"

namespace tessera::server {
namespace {

TEST(AccessControl, CountsStreamsUntilTheirPassesAreGone) {
  const Keyring keys({Secret{"only", "0123456789abcdef"}});
  AccessControl access(keys, /*max_streams=*/1);
  const std::string key = "Bearer 0123456789abcdef";
  {
    const AccessControl::Pass first = access.Enter(key);
    EXPECT_EQ(first.status, absl::OkStatus());
    EXPECT_EQ(RetryDelayOf(access.Enter(key).status), absl::Seconds(1));
    // A stranger learns nothing of the load.
    EXPECT_TRUE(absl::IsUnauthenticated(access.Enter("Bearer guess").status));
    EXPECT_EQ(access.open_streams(), 1);
  }
  EXPECT_EQ(access.open_streams(), 0);
  EXPECT_EQ(access.Enter(key).status, absl::OkStatus());
}

TEST(AccessControl, LeavesRoomForOtherKeys) {
  const Keyring keys({Secret{"busy", "b"}, Secret{"quiet", "q"}});
  AccessControl access(keys, /*max_streams=*/10);
  std::vector<AccessControl::Pass> passes(5);
  for (AccessControl::Pass& pass : passes) pass = access.Enter("Bearer b");
  EXPECT_EQ(passes.back().key, "busy");
  EXPECT_THAT(access.Enter("Bearer b").status.ToString(), ::testing::HasSubstr("this key's share"));
  for (int i = 0; i < 4; ++i)
    ASSERT_EQ(passes[i].upload->Resize(kMaxRequestBytes), absl::OkStatus());
  EXPECT_EQ(RetryDelayOf(passes[4].upload->Resize(kMaxRequestBytes)), absl::Seconds(1));

  const AccessControl::Pass quiet = access.Enter("Bearer q");
  ASSERT_EQ(quiet.status, absl::OkStatus());
  EXPECT_EQ(quiet.upload->Resize(kMaxRequestBytes), absl::OkStatus());
}

}  // namespace
}  // namespace tessera::server
