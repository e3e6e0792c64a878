#include "common/launch/launcher.h"

#include <gtest/gtest.h>

namespace tessera {
namespace {

std::pair<int, int> Place(const Environment& environment, int ranks_each = 1) {
  const LaunchPlace place = PlaceFromLauncher(environment, ranks_each).value();
  return {place.rank, place.local_rank};
}

TEST(Launcher, InnermostOneGivesTheRank) {
  Environment environment = {{"HOSTNAME", "tessera-worker-3"}, {"KUBERNETES_SERVICE_HOST", "x"}};
  EXPECT_EQ(Place(environment, 4), std::pair(12, 0));
  environment["JOB_COMPLETION_INDEX"] = "2";
  EXPECT_EQ(Place(environment), std::pair(2, 0));
  environment.insert({{"SLURM_PROCID", "5"}, {"SLURM_LOCALID", "1"}});
  EXPECT_EQ(Place(environment), std::pair(5, 1));
  environment.insert({{"RANK", "7"}, {"LOCAL_RANK", "3"}});
  EXPECT_EQ(Place(environment), std::pair(7, 3));
}

TEST(Launcher, NoRankIsGuessed) {
  EXPECT_FALSE(PlaceFromLauncher({{"HOSTNAME", "node-3"}}, 1).ok());
  EXPECT_EQ(PlaceFromLauncher({{"HOSTNAME", "web-5d9f-x2k"}, {"KUBERNETES_SERVICE_HOST", "x"}}, 1)
                .status(),
            absl::InvalidArgumentError("HOSTNAME=web-5d9f-x2k gives no rank"));
}

}  // namespace
}  // namespace tessera
