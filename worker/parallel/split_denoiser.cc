#include "worker/parallel/split_denoiser.h"

#include <absl/strings/str_format.h>

#include "worker/parallel/guidance_split.h"
#include "worker/parallel/partition.h"
#include "worker/parallel/patch.h"

namespace tessera::parallel {

SplitDenoiser::SplitDenoiser(const nn::Network& network,
                             const std::shared_ptr<const weights::Checkpoint>& checkpoint,
                             const Options& options) {
  const Mesh& mesh = options.mesh;
  const Coordinates& place = options.place;
  const std::vector<nn::SegmentRange> ranges =
      Partition(nn::CountParameters(network, checkpoint), mesh.pipeline);
  const nn::SegmentRange range = ranges[place.pipeline];
  const nn::Weights weights(checkpoint, options.tensor_options);

  if (mesh.patch > 1) {
    const auto join = [&](const std::string& purpose) {
      return Join(options, &Mesh::patch, &Coordinates::patch, "patch", purpose);
    };
    const BandExchange::Links links = {join("urgent"), join("background")};
    runner_ = std::make_unique<BandRunner>(network, range, weights, links, options.patch);
  } else {
    runner_ = std::make_unique<WholePictureRunner>(
        nn::Stage(network, range, nn::LayerFactory(), weights), options.replay);
  }

  Pipeline::Links links;
  if (mesh.pipeline > 1) {
    const auto join = [&](const std::string& purpose) {
      return Join(options, &Mesh::pipeline, &Coordinates::pipeline, "pipeline", purpose);
    };
    links = {join("forward"), join("back")};
  }
  pipeline_ = std::make_unique<Pipeline>(network, ranges, place.pipeline, *runner_, links,
                                         options.tensor_options);

  if (mesh.cfg > 1) {
    comm::Communicator* pair = pipeline_->is_first()
                                   ? Join(options, &Mesh::cfg, &Coordinates::cfg, "cfg", "pair")
                                   : nullptr;
    guidance_split_ = std::make_unique<GuidanceSplit>(
        *pipeline_, place.cfg, pair,
        at::empty({0, 1, 1, network.output().channels}, options.tensor_options));
  }

  weight_bytes_ = weights.bytes_read();
  summary_ = absl::StrFormat("%s to %s (%.1f M parameters)", network.segments[range.begin].name,
                             network.segments[range.end - 1].name,
                             static_cast<double>(weights.parameters_read()) / 1e6);
}

comm::Communicator* SplitDenoiser::Join(const Options& options, int Mesh::*size,
                                        int Coordinates::*position, const std::string& mode,
                                        const std::string& purpose) {
  Coordinates first = options.place;
  first.*position = 0;
  const std::string name =
      absl::StrFormat("%s.%s.%d.%d.%d", mode, purpose, first.cfg, first.pipeline, first.patch);
  links_by_mode_.emplace_back(mode,
                              options.connect(name, options.place.*position, options.mesh.*size));
  return links_by_mode_.back().second.get();
}

std::map<std::string, int64_t> SplitDenoiser::TakeSentBytes() {
  std::map<std::string, int64_t> bytes;
  for (const auto& [mode, link] : links_by_mode_) bytes[mode] += link->TakeSentBytes();
  return bytes;
}

}  // namespace tessera::parallel
