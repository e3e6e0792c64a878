#include "common/topology/mesh.h"

#include <gmock/gmock.h>

namespace tessera {
namespace {

using ::testing::HasSubstr;

TEST(Mesh, ReadsAxesInAnyOrderAndWithSpaces) {
  const Mesh mesh = Mesh::Parse("patch=3, cfg = 2,").value();
  EXPECT_EQ(mesh.ToString(), "cfg=2,patch=3");
  EXPECT_EQ(mesh.size(), 6);
}

TEST(Mesh, KeepsThatBandsHaveNoAxis) {
  const Mesh mesh = Mesh::Parse("bands=3,cfg=2").value();
  EXPECT_EQ(mesh.ToString(), "cfg=2,bands=3");
  EXPECT_EQ(mesh.bands(), 3);
}

TEST(Mesh, NeighbouringRanksAreNeighbouringBands) {
  const Coordinates place = Mesh{.replica = 2, .cfg = 2, .pipeline = 2, .patch = 3}.Locate(17);
  EXPECT_EQ(place.replica, 1);
  EXPECT_EQ(place.cfg, 0);
  EXPECT_EQ(place.pipeline, 1);
  EXPECT_EQ(place.patch, 2);
}

TEST(Mesh, SlicesOfOneRunOfTokensAreNeighbours) {
  const Mesh mesh = Mesh::Parse("tensor=2,sequence=3,cfg=2").value();
  EXPECT_EQ(mesh.ToString(), "cfg=2,sequence=3,tensor=2");
  const Coordinates place = mesh.Locate(11);
  EXPECT_EQ(std::tuple(place.cfg, place.band(), place.tensor), std::tuple(1, 2, 1));
}

TEST(Mesh, NamesWhatIsWrong) {
  for (const auto& [layout, message] :
       {std::pair("pach=2", "there is no mode \"pach\""),
        {"cfg=3", "cfg must be 1 or 2"},
        {"patch", "patch needs a count of 1 or more"},
        {"patch=0", "patch needs a count of 1 or more"},
        {"patch=2,patch=2", "patch is given twice"},
        {"patch=2,bands=2", "bands stands for patch or sequence"},
        {"bands=2,sequence=2", "bands stands for patch or sequence"},
        {"patch=65536,replica=65536", "at most 256 workers"}}) {
    EXPECT_THAT(Mesh::Parse(layout).status().ToString(), HasSubstr(message));
  }
}

}  // namespace
}  // namespace tessera
