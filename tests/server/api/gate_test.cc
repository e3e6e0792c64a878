#include "server/api/gate.h"

#include <gmock/gmock.h>

#include "common/net/grpc_status.h"

namespace tessera::server {
namespace {

TEST(Gate, CountsStreamsUntilTheirPassesAreGone) {
  const Keyring keys({"0123456789abcdef"});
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

}  // namespace
}  // namespace tessera::server
