// A model's structure, apart from its weights: all that a parallel mode may know of it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "worker/nn/layer_factory.h"

namespace tessera::nn {

// What one row of a batch is conditioned on, for all its steps.
struct Conditioning {
  at::Tensor context;  // [1, tokens, channels], in the network's dtype: what is attended to.
  at::Tensor vector;   // [1, n], fp32: what joins the timestep.
};

// The smallest part of a network that can be placed on a rank.
class Segment {
 public:
  virtual ~Segment() = default;

  // Work on a row's context that is the same at every step. The result, [1, n], comes back in
  // Step::memory. Undefined if there is none.
  virtual at::Tensor Precompute(const at::Tensor& /*context*/, Step& /*step*/) const { return {}; }

  // The layer, if any, through which it reads Step::time. A stage joins these into one product.
  virtual const Linear* time_projection() const { return nullptr; }

  // `skip` is the earlier value that the segment's spec names, if it names one.
  virtual at::Tensor Forward(const at::Tensor& x, const at::Tensor& skip, Step& step) const = 0;
};

// Makes Step::time. It is small, so every pipeline stage has its own.
class TimeEmbedder {
 public:
  virtual ~TimeEmbedder() = default;

  // What the segments attend to, given Conditioning::context.
  virtual at::Tensor Project(const at::Tensor& context, Step& /*step*/) const { return context; }
  // The share of Conditioning::vector, which is the same at every step: [1, n].
  virtual at::Tensor Precompute(const at::Tensor& vector, Step& step) const = 0;
  // timesteps: [batch], fp32; memory: [batch, n].
  virtual at::Tensor Forward(const at::Tensor& timesteps, const at::Tensor& memory,
                             Step& step) const = 0;
};

template <typename Module>
using Builder = std::function<std::unique_ptr<Module>(const LayerFactory&, const Weights&)>;

struct Network : NetworkShape {
  std::vector<Builder<Segment>> builders;     // One for each segment.
  Builder<TimeEmbedder> build_time_embedder;  // For a conditioned network only.

  void Add(SegmentShape shape, Builder<Segment> build) {
    segments.push_back(std::move(shape));
    builders.push_back(std::move(build));
  }

  // Appends a segment that is built as Module(factory, weights.Scope(scope), spec).
  template <typename Module>
  void Add(const std::string& scope, const typename Module::Spec& spec, ValueShape output,
           ValueId skip = kNoValue) {
    Add({scope, output, skip}, [scope, spec](const LayerFactory& factory, const Weights& weights) {
      return std::make_unique<Module>(factory, weights.Scope(scope), spec);
    });
  }
};

// Builds the network on the meta device, which checks every weight and loads none, and fills in
// the shapes of its layers. Returns those of the weights.
weights::Shapes Measure(Network& network,
                        const std::shared_ptr<const weights::Checkpoint>& checkpoint);

}  // namespace tessera::nn
