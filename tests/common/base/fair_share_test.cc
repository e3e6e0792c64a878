#include "common/base/fair_share.h"

#include <gmock/gmock.h>

#include "common/net/server/byte_budget.h"

namespace tessera {
namespace {

// Takes one at a time for as long as it may.
int64_t TakeAll(FairShare& share, const std::string& key) {
  while (share.HasRoom(key, 1)) share.Add(key, 1);
  return share.held(key);
}

TEST(FairShare, GivesOneCallerAllAndEachOfSeveralHalfOfWhatIsLeft) {
  FairShare whole(64, /*is_shared=*/false);
  EXPECT_EQ(TakeAll(whole, ""), 64);

  FairShare shared(64, /*is_shared=*/true);
  EXPECT_EQ(TakeAll(shared, "a"), 32);
  EXPECT_EQ(TakeAll(shared, "b"), 16);
  EXPECT_TRUE(shared.HasRoom("c", 16));
  EXPECT_FALSE(shared.HasRoom("c", 17));
  shared.Add("a", -32);
  EXPECT_EQ(shared.total(), 16);
  EXPECT_EQ(TakeAll(shared, "b"), 32);
}

TEST(FairShare, EvensOutAsGrantsAreReturned) {
  FairShare share(90, /*is_shared=*/true);
  TakeAll(share, "first");
  for (int round = 0; round < 90; ++round) {
    for (const char* key : {"first", "second"}) {
      if (share.held(key) > 0) share.Add(key, -1);
      TakeAll(share, key);
    }
  }
  EXPECT_NEAR(share.held("first"), 30, 1);
  EXPECT_NEAR(share.held("second"), 30, 1);
}

TEST(ByteBudget, GrowsRefusesAndGivesBack) {
  const ByteBudget budget("the tests", {100, /*is_shared=*/true}, /*small_bytes=*/2);
  auto first = budget.Reserve("a");
  for (const int bytes : {40, 80, 100}) EXPECT_EQ(first->Resize(bytes), absl::OkStatus());
  const auto second = budget.Reserve("b");
  EXPECT_EQ(second->Resize(2), absl::OkStatus());
  EXPECT_EQ(second->Resize(3).message(),
            "the tests are at their limit of 100 bytes; try again later");
  EXPECT_EQ(first->Resize(50), absl::OkStatus());
  EXPECT_THAT(budget.Reserve("a")->Resize(10).ToString(), ::testing::HasSubstr("this key's share"));
  first.reset();
  EXPECT_EQ(second->Resize(100), absl::OkStatus());
}

}  // namespace
}  // namespace tessera
