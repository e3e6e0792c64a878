// The sets of a group's ranks that may share a step.
#pragma once

#include <compare>
#include <vector>

#include "common/topology/layout.h"

namespace tessera {

// How a team of an elastic group splits a step.
struct TeamShape {
  int cfg = 1;
  int bands = 1;

  int size() const { return cfg * bands; }
  auto operator<=>(const TeamShape&) const = default;
};

// Neighbouring ranks, counted within their group. Of two teams, one has all of the other's or none.
struct Team {
  int first = 0;
  int size = 1;
  int cfg = 1;

  bool Has(int member) const { return member >= first && member < first + size; }
  TeamShape shape() const { return {cfg, size / cfg}; }
};

// A fixed layout has one team, the whole group. An elastic group is cut into equal blocks, and
// those again, down to single ranks. Each block is a team of bands and, if it is even, also one of
// two CFG branches. Wider teams come first.
std::vector<Team> TeamsOf(const Layout& layout);

// The distinct shapes of an elastic layout's teams, the narrowest first.
std::vector<TeamShape> TeamShapesOf(const Layout& layout);

// The fixed layout that such a team of an elastic one runs a model in. Its bands are along the axis
// that `layout` names, or else `sequence` for a transformer and `patch` for a UNet.
Layout LayoutOfTeam(const Layout& layout, TeamShape shape, bool is_transformer);

// What a step takes a team, as a line over the cost of its batch. An image's cost is its pixels
// times its frames and CFG branches, and a text's is as Completion counts it.
struct StepTime {
  TeamShape shape;
  double fixed_seconds = 0;
  double seconds_per_cost = 0;

  double At(double cost) const { return fixed_seconds + seconds_per_cost * cost; }
};

}  // namespace tessera
