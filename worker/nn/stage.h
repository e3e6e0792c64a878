#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "worker/kernels/methods.h"
#include "worker/nn/context_cache.h"
#include "worker/nn/network.h"

namespace tessera::nn {

// A range of a network, built: the whole of it, or one rank's share of a pipeline.
class Stage {
 public:
  Stage(const Network& network, SegmentRange range, const LayerFactory& factory,
        const Weights& weights);

  const NetworkShape& shape() const { return shape_; }
  SegmentRange range() const { return range_; }

  // Does the work on a row's conditioning that is the same at every step.
  ContextCache Precompute(const Conditioning& conditioning, const Adapter* adapter = nullptr) const;

  // Maps InputsOf `part`, which lies within range(), to its OutputsOf. The inputs may be followed
  // by what to add at each residual site within it. timesteps: [batch], fp32, or undefined for a
  // network without an embedder.
  Tensors Forward(SegmentRange part, const Tensors& inputs, const at::Tensor& timesteps,
                  const ContextCache& context, Step& step) const;

  // Forward for a chain of unary segments with no conditioning, whose batch is the frames of one
  // video of the extent `whole`. No segment is given more than one frame or `piece_values` values
  // of whole frames at once, so memory does not grow with the video. `take` gets the output in
  // order.
  void Stream(const at::Tensor& input, Extent whole, int64_t piece_values, Step step,
              const std::function<void(const at::Tensor&)>& take) const;

 private:
  struct Built {
    std::unique_ptr<Segment> segment;
    weights::Selection::Run modulation = {};  // Its outputs among modulations_'s.
  };

  // For each of the stage's segments in `part`: its run of the joined product, if it has one.
  Tensors Modulations(SegmentRange part, const Step& step) const;

  NetworkShape shape_;
  SegmentRange range_;
  std::vector<int> last_readers_;
  std::unique_ptr<Embedder> embedder_;
  std::vector<Built> built_;  // From range_.begin on.
  std::optional<kernels::LinearMethod> modulations_;
};

}  // namespace tessera::nn
