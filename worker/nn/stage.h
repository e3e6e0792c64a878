#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "worker/nn/network.h"

namespace tessera::nn {

using Tensors = std::vector<at::Tensor>;

// A range of a network, built: the whole of it, or one rank's share of a pipeline.
class Stage {
 public:
  Stage(const Network& network, SegmentRange range, const LayerFactory& factory,
        const Weights& weights);

  // Does the work on one row's conditioning that is the same at every step, such as the text's
  // keys and values. Returns it packed as [1, n], so that the rows of a batch join in one copy.
  at::Tensor Precompute(const Conditioning& conditioning, const Adapter* adapter = nullptr);

  // Maps InputsOf() to OutputsOf(). timesteps: [batch], fp32; memory: [batch, n], from Precompute.
  // Both are undefined for a network without conditioning. The inputs may be followed by what to
  // add at each of the range's inlets.
  Tensors Forward(const Tensors& inputs, const at::Tensor& timesteps, const at::Tensor& memory,
                  Step& step) const;

  // Forward for a network with no conditioning or skips, whose batch is the frames of one video of
  // the extent `whole`. No segment is given more than one frame or `piece_values` values of whole
  // frames at once, so memory does not grow with the video. `take` gets the output in order.
  void Stream(const at::Tensor& input, Extent whole, int64_t piece_values, Step step,
              const std::function<void(const at::Tensor&)>& take) const;

 private:
  struct Part {
    std::unique_ptr<Segment> segment;
    ValueShape output;
    ValueId skip;
    weights::Selection::Run projected_time = {};  // Its outputs among time_projections_'s.
  };

  void JoinTimeProjections();

  SegmentRange range_;
  SegmentRange deep_;
  std::vector<ValueId> inputs_;
  std::vector<ValueId> outputs_;
  std::vector<Inlet> inlets_;
  std::vector<int> last_reader_;  // For each value; past the range for an output.
  std::unique_ptr<TimeEmbedder> time_embedder_;
  std::vector<Part> parts_;
  std::optional<kernels::LinearMethod> time_projections_;
  // How Precompute packs: the time embedder's share, then each segment's. The same for every row.
  std::vector<weights::Selection::Run> memory_shares_;
};

}  // namespace tessera::nn
