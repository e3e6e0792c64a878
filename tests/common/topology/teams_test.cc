#include "common/topology/teams.h"

#include <string>

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

namespace tessera {
namespace {

Layout ElasticOn(const std::string& mesh) {
  return {.mesh = Mesh::Parse(mesh).value(), .elastic = true};
}

// Each as its ranks, with a "c" if it has two CFG branches.
std::string SpellTeams(const Layout& layout) {
  std::string text;
  for (const Team& team : TeamsOf(layout)) {
    for (int rank = 0; rank < layout.mesh.group_size(); ++rank) {
      if (team.Has(rank)) absl::StrAppend(&text, rank);
    }
    text += team.cfg == 2 ? "c " : " ";
  }
  return text;
}

TEST(Teams, AFixedLayoutHasOne) {
  EXPECT_EQ(SpellTeams({.mesh = {.replica = 3, .cfg = 2, .pipeline = 2}}), "0123c ");
}

TEST(Teams, AnElasticGroupIsCutDownToPairsAndSingleRanks) {
  EXPECT_EQ(SpellTeams(ElasticOn("replica=2,cfg=2,patch=2")), "0123c 0123 01c 01 23c 23 0 1 2 3 ");
  EXPECT_EQ(SpellTeams(ElasticOn("sequence=3")), "012 0 1 2 ");
  EXPECT_EQ(SpellTeams(ElasticOn("patch=6")), "012345c 012345 01c 01 23c 23 45c 45 0 1 2 3 4 5 ");
}

TEST(Teams, OfTwoThatOverlapTheEarlierHasAllOfTheLater) {
  for (int ranks = 1; ranks <= 48; ++ranks) {
    const std::vector<Team> teams = TeamsOf({.mesh = {.patch = ranks}, .elastic = true});
    EXPECT_EQ(teams.front().size, ranks);
    EXPECT_EQ(std::ranges::count(teams, 1, &Team::size), ranks);
    for (auto wide = teams.begin(); wide != teams.end(); ++wide) {
      for (auto narrow = wide; narrow != teams.end(); ++narrow) {
        ASSERT_GE(wide->size, narrow->size);
        ASSERT_EQ(wide->Has(narrow->first), wide->Has(narrow->first + narrow->size - 1)) << ranks;
      }
    }
  }
}

TEST(Teams, ShapesComeNarrowestFirst) {
  EXPECT_EQ(TeamShapesOf(ElasticOn("cfg=2,patch=2")),
            (std::vector<TeamShape>{{1, 1}, {1, 2}, {2, 1}, {1, 4}, {2, 2}}));
}

TEST(Teams, BandsTakeTheNamedAxisOrElseTheModels) {
  for (const auto& [mesh, for_unet, for_transformer] :
       {std::tuple("replica=2,patch=4", "patch=2", "patch=2"),
        {"sequence=4", "sequence=2", "sequence=2"},
        {"cfg=2,bands=2", "patch=2", "sequence=2"},
        {"cfg=2", "patch=2", "sequence=2"}}) {
    const Layout unet = LayoutOfTeam(ElasticOn(mesh), {.bands = 2}, /*is_transformer=*/false);
    const Layout transformer = LayoutOfTeam(ElasticOn(mesh), {.bands = 2}, /*is_transformer=*/true);
    EXPECT_EQ(unet.mesh.ToString(), for_unet) << mesh;
    EXPECT_EQ(transformer.mesh.ToString(), for_transformer) << mesh;
    EXPECT_FALSE(unet.elastic);
    EXPECT_TRUE(unet.Validate().ok());
  }
}

}  // namespace
}  // namespace tessera
