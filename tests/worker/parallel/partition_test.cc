#include "worker/parallel/partition.h"

#include <gtest/gtest.h>

#include "worker/parallel/bands.h"

namespace tessera::parallel {
namespace {

std::vector<int> Ends(const std::vector<int64_t>& costs, int stages) {
  std::vector<int> ends;
  for (const nn::SegmentRange range : Partition(costs, stages)) ends.push_back(range.end);
  return ends;
}

TEST(Partition, MakesTheLargestStageSmallest) {
  EXPECT_EQ(Ends({7, 2, 5, 10, 8}, 2), std::vector({3, 5}));
  EXPECT_EQ(Ends({1, 1, 1, 9}, 1), std::vector({4}));
}

TEST(Partition, LeavesNoStageEmpty) {
  EXPECT_EQ(Ends({1, 1, 1, 9}, 4), std::vector({1, 2, 3, 4}));
  EXPECT_THROW(Partition({1, 1}, 3), std::invalid_argument);
}

TEST(Bands, CoverThePictureAtEveryLevel) {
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
}  // namespace tessera::parallel
