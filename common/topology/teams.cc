#include "common/topology/teams.h"

#include <algorithm>
#include <set>

namespace tessera {
namespace {

int LargestPrimeFactor(int number) {
  int factor = 2;
  while (number > factor) number % factor == 0 ? number /= factor : ++factor;
  return factor;
}

}  // namespace

std::vector<Team> TeamsOf(const Layout& layout) {
  const int ranks = layout.mesh.group_size();
  if (!layout.elastic) return {{0, ranks, layout.mesh.cfg}};
  std::vector<Team> teams;
  // Twos are divided out last, so that an even group has pairs, which share a step most cheaply.
  for (int size = ranks; size > 0; size /= LargestPrimeFactor(size)) {
    for (int first = 0; first < ranks; first += size) {
      if (size % 2 == 0) teams.push_back({first, size, 2});
      teams.push_back({first, size, 1});
    }
  }
  return teams;
}

std::vector<TeamShape> TeamShapesOf(const Layout& layout) {
  std::set<TeamShape> distinct;
  for (const Team& team : TeamsOf(layout)) distinct.insert(team.shape());
  std::vector<TeamShape> shapes(distinct.begin(), distinct.end());
  std::ranges::stable_sort(shapes, {}, &TeamShape::size);
  return shapes;
}

Layout LayoutOfTeam(const Layout& layout, TeamShape shape, bool is_transformer) {
  const bool names_axis = layout.mesh.bands() > 1 && !layout.mesh.model_chooses_axis;
  const bool shares_tokens = names_axis ? layout.mesh.sequence > 1 : is_transformer;
  Layout fixed = layout;
  fixed.elastic = false;
  fixed.mesh = {.cfg = shape.cfg};
  (shares_tokens ? fixed.mesh.sequence : fixed.mesh.patch) = shape.bands;
  return fixed;
}

}  // namespace tessera
