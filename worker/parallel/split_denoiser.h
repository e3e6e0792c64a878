#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "common/topology/layout.h"
#include "worker/parallel/links.h"
#include "worker/parallel/pipeline.h"
#include "worker/parallel/weight_shards.h"

namespace tessera::parallel {

// The ranks with which this one would have transfers inside its graphs; null if there are none.
// Waits for them.
comm::Communicator* JoinGraphPeers(Links& links, const Layout& layout);
// The same ranks again, for the transfers of displaced patches; null in any other layout.
comm::Communicator* JoinBackground(Links& links, const Layout& layout);
// Joins all that a SplitDenoiser of any network uses, and checks that the ranks can work together.
void JoinDenoisers(Links& links, const Layout& layout, bool fp8_products, at::Device device);

// One rank's share of a denoiser, with each mode of a layout attached at its seam:
//
//   CfgSplit -> Pipeline -> CachingRunner -> a StageRunner -> nn::Stage -> WeightShards ->
//   the layers of TensorLayerFactory(PatchLayerFactory or SequenceLayerFactory(nn::LayerFactory))
class SplitDenoiser {
 public:
  struct Control {
    std::string name;
    const nn::Network* network;
    std::shared_ptr<const weights::Checkpoint> checkpoint;
  };

  struct Options {
    Layout layout;
    at::TensorOptions tensor_options;
    // These two are for the denoiser, but not its controls.
    bool fp8_products = false;
    bool merges_adapters = false;   // Into spare copies of the weights: see nn::Adapter::Reclaim.
    Extent typical_extent;          // For `--partition profile`.
    Replay replay;                  // May be null.
    bool replay_transfers = false;  // Whether to use it where a stage's layers communicate.
    comm::Timeline* timeline = nullptr;
    std::vector<Control> controls;
    // Whether JoinDenoisers was called. Only `--partition profile` then needs other ranks.
    bool has_joined = false;
  };

  // Waits for the other ranks of the group, and loads this rank's weights. `network` is measured.
  SplitDenoiser(const nn::Network& network,
                const std::shared_ptr<const weights::Checkpoint>& checkpoint, Links& links,
                const Options& options);

  Denoiser& denoiser() { return cfg_split_ ? *cfg_split_ : *pipeline_; }
  Pipeline& pipeline() { return *pipeline_; }

  // This rank's segments, and the same for the log.
  SegmentRange range() const { return range_; }
  const std::string& summary() const { return summary_; }
  int64_t weight_bytes() const { return weight_bytes_; }

 private:
  std::unique_ptr<WeightShards> shards_;
  std::unique_ptr<CachingRunner> runner_;
  Controls controls_;
  std::unique_ptr<Pipeline> pipeline_;
  std::unique_ptr<Denoiser> cfg_split_;
  SegmentRange range_;
  std::string summary_;
  int64_t weight_bytes_ = 0;
};

}  // namespace tessera::parallel
