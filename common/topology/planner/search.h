#pragma once

#include <vector>

#include "common/topology/planner/costs.h"

namespace tessera::planner {

// One elastic group of `devices`, named for the widest team that suits `model`. With no model, it
// leaves the bands' axis to each.
Mesh ElasticMesh(const ModelShape* model, int devices);

// For devices that come with no layout and cannot be elastic: Mesh::ForDevices, whose pairs share
// the tokens of a transformer that has no second CFG branch to share.
Mesh DefaultMesh(const ModelShape& model, int devices);

bool Fits(const Forecast& forecast, const Hardware& hardware);

// Every fixed layout of `hardware.devices` workers that can work, with the mesh and the sharding of
// `base` varied and the rest of it kept: `cfg` only with two branches, and `sequence` only for a
// transformer. The best comes first: of those that fit in memory the quickest for one image, and
// then the others, smallest first.
absl::StatusOr<std::vector<Forecast>> RankLayouts(const ModelShape& model, const Layout& base,
                                                  const Workload& workload,
                                                  const Hardware& hardware, Counter& counter);

// For each of `forecasts`, whose fixed layouts are in RankLayouts' order: whether it fits, and is
// either elastic or makes more images a second than every quicker fixed layout.
std::vector<bool> WorthChoosing(const std::vector<Forecast>& forecasts, const Hardware& hardware);

// The flags that make a server take this layout.
std::string FlagsOf(const Layout& layout);

}  // namespace tessera::planner
