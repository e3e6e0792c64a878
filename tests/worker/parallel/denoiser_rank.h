#pragma once

#include <absl/functional/bind_front.h>

#include "tests/worker/engine/test_device.h"
#include "worker/engine/graph_cache.h"
#include "worker/parallel/split_denoiser.h"

namespace tessera::testing {

// One rank's part of `network`, with random float weights. If it `replays`, its graphs hold its
// transfers too.
struct DenoiserRank {
  DenoiserRank(const nn::Network& network, const Layout& layout, int rank,
               const comm::Connector& connect, bool replays)
      : links(layout.mesh, layout.mesh.Locate(rank), connect, nullptr),
        split(network, weights::Checkpoint::Random(), links,
              {.layout = layout,
               .tensor_options = at::kFloat,
               .replay = replays
                             ? parallel::Replay(absl::bind_front(&engine::GraphCache::Run, &graphs))
                             : nullptr,
               .replay_transfers = true}) {}

  parallel::Links links;
  TestDevice device;
  engine::GraphCache graphs{device, [] { return TestDevice::kBytes; }};
  parallel::SplitDenoiser split;
};

}  // namespace tessera::testing
