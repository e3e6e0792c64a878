#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "common/mesh.h"
#include "worker/comm/communicator.h"
#include "worker/parallel/band_exchange.h"
#include "worker/parallel/pipeline.h"

namespace tessera::parallel {

// One rank's share of a denoiser, with each mode of a mesh attached at its seam:
//
//   GuidanceSplit -> Pipeline -> BandRunner or WholePictureRunner -> nn::Stage
class SplitDenoiser {
 public:
  struct Options {
    Mesh mesh;
    Coordinates place;
    BandExchange::Options patch;
    at::TensorOptions tensor_options;
    comm::Connector connect;
    Replay replay;  // May be null.
  };

  // Waits for the other ranks of the group, and loads this rank's weights.
  SplitDenoiser(const nn::Network& network,
                const std::shared_ptr<const weights::Checkpoint>& checkpoint,
                const Options& options);

  Denoiser& denoiser() { return guidance_split_ ? *guidance_split_ : *pipeline_; }
  Pipeline& pipeline() { return *pipeline_; }

  // This rank's segments, for the log.
  const std::string& summary() const { return summary_; }
  int64_t weight_bytes() const { return weight_bytes_; }
  // The bytes sent since the last call, by mode.
  std::map<std::string, int64_t> TakeSentBytes();

 private:
  // Connects the ranks that differ from this one only along one axis.
  comm::Communicator* Join(const Options& options, int Mesh::*size, int Coordinates::*position,
                           const std::string& mode, const std::string& purpose);

  std::vector<std::pair<std::string, std::unique_ptr<comm::Communicator>>> links_by_mode_;
  std::unique_ptr<StageRunner> runner_;
  std::unique_ptr<Pipeline> pipeline_;
  std::unique_ptr<Denoiser> guidance_split_;
  std::string summary_;
  int64_t weight_bytes_ = 0;
};

}  // namespace tessera::parallel
