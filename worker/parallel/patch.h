// `patch=N` and `sequence=N`: this rank computes one part of the image. An image with too few rows
// for every rank leaves the last ranks out.
#pragma once

#include <memory>

#include "common/topology/layout.h"
#include "worker/parallel/band_exchange.h"
#include "worker/parallel/stage_runner.h"

namespace tessera::parallel {

// Horizontal bands that trade activations, after DistriFusion (Li et al., CVPR 2024). The stage
// has been built through a PatchLayerFactory or a SequenceLayerFactory.
std::unique_ptr<StageRunner> MakeBandRunner(nn::Stage stage, const StagePlan& plan,
                                            const Layout& layout, BandExchange::Channels channels,
                                            Replay replay);

// Patches that know nothing of each other: a baseline, whose images show their seams.
std::unique_ptr<StageRunner> MakeNaivePatchRunner(nn::Stage stage, const StagePlan& plan,
                                                  const Layout& layout, comm::Communicator& patches,
                                                  Replay replay);

}  // namespace tessera::parallel
