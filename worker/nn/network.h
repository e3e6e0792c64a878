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

// What rows are conditioned on, for all their steps. Each tensor is [rows, sizes...], as
// NetworkShape::conditioning declares it.
using Conditioning = NamedTensors;

// The name of the embedding, [batch, channels], that segments modulate by.
inline constexpr char kTimeEmbedding[] = "time";

// The smallest part of a network that can be placed on a rank.
class Segment {
 public:
  virtual ~Segment() = default;

  // Work on a row's conditioning that is the same at every step. The result, [1, ...], comes back
  // in Step::precomputed. Undefined if there is none.
  virtual at::Tensor Precompute(const Conditioning& /*conditioning*/, Step& /*step*/) const {
    return {};
  }

  // The layer, if any, through which it reads kTimeEmbedding. A stage joins these into one product.
  virtual const Linear* modulation() const { return nullptr; }
  // Null unless there is one that can be joined.
  const kernels::LinearMethod* BareModulation() const {
    return modulation() != nullptr ? modulation()->BareMethod({}) : nullptr;
  }

  // Maps the values that SegmentShape lists, in that order.
  virtual Tensors Forward(const Tensors& inputs, Step& step) const = 0;
};

// One that reads one value and makes one.
class UnarySegment : public Segment {
 public:
  virtual at::Tensor Apply(const at::Tensor& x, Step& step) const = 0;

  Tensors Forward(const Tensors& inputs, Step& step) const final {
    return {Apply(inputs[0], step)};
  }
};

// Makes what all segments share. It is small, so every pipeline stage has its own.
class Embedder {
 public:
  virtual ~Embedder() = default;

  // The conditioning as Segment::Precompute gets it.
  virtual Conditioning Project(const Conditioning& conditioning, Step& /*step*/) const {
    return conditioning;
  }

  // The part of Forward's work on a row that is the same at every step, in any dtypes.
  virtual NamedTensors Precompute(const Conditioning& conditioning, Step& step) const = 0;

  // Returns Step::embeddings. timesteps: [batch], fp32.
  virtual NamedTensors Forward(const at::Tensor& timesteps, const NamedTensors& precomputed,
                               Step& step) const = 0;
};

template <typename Module>
using Builder = std::function<std::unique_ptr<Module>(const LayerFactory&, const Weights&)>;

struct Network : NetworkShape {
  std::vector<Builder<Segment>> builders;   // One for each segment.
  Builder<Embedder> build_embedder;         // For a network with a timestep only.
  std::vector<int64_t> modulation_outputs;  // Of each segment, once measured.

  // Appends a segment, and returns the numbers of its outputs.
  std::vector<ValueId> Add(const std::string& name, std::vector<ValueId> inputs,
                           const std::vector<ValueShape>& outputs, Builder<Segment> build);

  // For one that goes on from the last segment's first output, and makes one value.
  void Add(const std::string& name, const ValueShape& output, Builder<Segment> build) {
    Add(name, {output_id()}, {output}, std::move(build));
  }

  // The same two, for one that is built as Module(factory, weights.Scope(scope), spec).
  template <typename Module>
  std::vector<ValueId> Add(const std::string& scope, const typename Module::Spec& spec,
                           std::vector<ValueId> inputs, const std::vector<ValueShape>& outputs) {
    return Add(scope, std::move(inputs), outputs,
               [scope, spec](const LayerFactory& factory, const Weights& weights) {
                 return std::make_unique<Module>(factory, weights.Scope(scope), spec);
               });
  }
  template <typename Module>
  void Add(const std::string& scope, const typename Module::Spec& spec, const ValueShape& output) {
    Add<Module>(scope, spec, {output_id()}, {output});
  }
};

// Normal noise in a row's shapes, for measuring. `options` are the network's.
Conditioning RandomConditioning(const ConditioningShapes& shapes, const at::TensorOptions& options);

// Uninitialised.
at::Tensor NewRowTensor(const TensorShape& shape, const at::TensorOptions& options);

// Builds the network on the meta device, which checks every weight and loads none, and fills in
// the shapes of its layers. Returns those of the weights.
weights::Shapes Measure(Network& network,
                        const std::shared_ptr<const weights::Checkpoint>& checkpoint);

}  // namespace tessera::nn
