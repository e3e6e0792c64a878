#include "common/topology/partition.h"

#include <gmock/gmock.h>

#include "common/topology/bands.h"

namespace tessera {
namespace {

using ::testing::HasSubstr;

std::vector<int> Ends(const std::vector<int64_t>& costs, int stages) {
  std::vector<int> ends;
  for (const SegmentRange range : Balance(costs, stages)) ends.push_back(range.end);
  return ends;
}

TEST(Partition, MakesTheLargestStageSmallest) {
  EXPECT_EQ(Ends({7, 2, 5, 10, 8}, 2), std::vector({3, 5}));
  EXPECT_EQ(Ends({1, 1, 1, 9}, 1), std::vector({4}));
}

TEST(Partition, SharesEvenlyWhatALargeSegmentLeaves) {
  EXPECT_EQ(Ends({9, 2, 2, 2, 2, 2, 2}, 4), std::vector({1, 3, 5, 7}));
}

TEST(Partition, LeavesNoStageEmpty) { EXPECT_EQ(Ends({1, 1, 1, 9}, 4), std::vector({1, 2, 3, 4})); }

absl::StatusOr<std::vector<int>> Cuts(const std::string& partition, int stages) {
  NetworkShape network;
  for (const char* name : {"in", "down.1.a", "down.1.b", "down.10", "mid", "out"}) {
    const int64_t width = network.segments.empty() ? 100 : 1;
    network.segments.push_back({.name = name, .layers = {{.in = width, .out = 1}}});
  }
  const auto ranges = ChooseStages(network, partition, stages,
                                   [] { return std::vector<int64_t>{1, 1, 1, 1, 1, 9}; });
  if (!ranges.ok()) return ranges.status();
  std::vector<int> ends;
  for (const SegmentRange range : *ranges) ends.push_back(range.end);
  return ends;
}

TEST(ChooseStages, CutsByEachRule) {
  EXPECT_EQ(Cuts("parameters", 2).value(), std::vector({1, 6}));
  EXPECT_EQ(Cuts("uniform", 2).value(), std::vector({3, 6}));
  EXPECT_EQ(Cuts("profile", 2).value(), std::vector({5, 6}));
  EXPECT_EQ(Cuts("after:down.1, mid", 3).value(), std::vector({3, 5, 6}));
}

TEST(ChooseStages, NamesWhatTheModelDoesNotAllow) {
  EXPECT_THAT(Cuts("uniform", 7).status().ToString(), HasSubstr("has only 6 segments"));
  EXPECT_THAT(Cuts("after:dow", 2).status().ToString(), HasSubstr("has no segment \"dow\""));
  EXPECT_THAT(Cuts("after:mid,down", 3).status().ToString(),
              HasSubstr("after down leaves a stage"));
  EXPECT_THAT(Cuts("after:out", 2).status().ToString(), HasSubstr("after out leaves a stage"));
}

TEST(Bands, CoverTheImageAtEveryLevel) {
  for (int64_t height = 1; height <= 40; ++height) {
    for (int ranks = 1; ranks <= 5; ++ranks) {
      const Bands bands({height, 1}, /*deepest_level=*/2, ranks);
      for (int level = 0; level <= 2; ++level) {
        int64_t rows = 0;
        for (int rank = 0; rank < ranks; ++rank) {
          const int64_t band = bands.Of(rank).AtLevel(level).height;
          ASSERT_EQ(band > 0, rank < bands.count());
          rows += band;
        }
        ASSERT_EQ(rows, bands.whole().AtLevel(level).height);
      }
    }
  }
}

}  // namespace
}  // namespace tessera
