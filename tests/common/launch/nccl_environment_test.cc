#include "common/launch/nccl_environment.h"

#include <gtest/gtest.h>

#include "tests/support/files.h"

namespace tessera::testing {
namespace {

TEST(NcclEnvironment, OrdersLaunchesEverywhereAndKeepsOneHostOnLoopback) {
  Environment expected = {{"NCCL_LAUNCH_ORDER_IMPLICIT", "1"}};
  EXPECT_EQ(NcclEnvironment({}, {}), expected);
  expected["NCCL_SOCKET_IFNAME"] = "lo";
  EXPECT_EQ(NcclEnvironment({.is_on_one_host = true}, {{"NCCL_SOCKET_IFNAME", ""}}), expected);
  expected.insert({{"NCCL_HOSTID", "tessera-rank3"}, {"NCCL_IB_DISABLE", "1"}});
  EXPECT_EQ(NcclEnvironment({3, true, true}, {}), expected);
}

TEST(NcclEnvironment, LeavesWhatTheOperatorHasSetInVariablesOrFiles) {
  const ScratchFolder scratch;
  WriteFile(scratch / "own", "#NCCL_IB_DISABLE=0\n\nNCCL_SOCKET_IFNAME==eth0\nNCCL_HOSTID=b\n");
  WriteFile(scratch / "system", "NCCL_SOCKET_IFNAME=ib\nNCCL_LAUNCH_ORDER_IMPLICIT=0");
  const Environment settings =
      NcclSettings({{"NCCL_CONF_FILE", scratch / "own"}, {"NCCL_HOSTID", "a"}}, scratch / "system");
  EXPECT_EQ(settings.at("NCCL_SOCKET_IFNAME"), "=eth0");
  EXPECT_EQ(NcclEnvironment({1, true, true}, settings),
            (Environment{{"NCCL_HOSTID", "atessera-rank1"}, {"NCCL_IB_DISABLE", "1"}}));
}

}  // namespace
}  // namespace tessera::testing
