#include "worker/nn/network.h"

namespace tessera::nn {
namespace {

// Notes the shape of each layer that it makes.
class MeasuringFactory final : public LayerFactory {
 public:
  explicit MeasuringFactory(std::vector<LayerShape>& layers) : layers_(layers) {}

  std::unique_ptr<Linear> MakeFusedLinear(const std::vector<Weights>& sections,
                                          const Linear::Spec& spec) const override {
    Note({Kind::kLinear, spec.role, spec.in, spec.out * std::ssize(sections), spec.units, spec.bias,
          spec.per_pixel},
         spec.in_attention, spec.tokens);
    return LayerFactory::MakeFusedLinear(sections, spec);
  }

  std::unique_ptr<Conv> MakeConv(const Weights& weights, const Conv::Spec& spec) const override {
    Note({Kind::kConv, spec.role, spec.in, spec.out, spec.units, spec.bias,
          /*per_pixel=*/true, spec.kernel, spec.stride, spec.padding.top});
    return LayerFactory::MakeConv(weights, spec);
  }

  std::unique_ptr<GroupNorm> MakeGroupNorm(const Weights& weights,
                                           const GroupNorm::Spec& spec) const override {
    Note({Kind::kGroupNorm, spec.role, spec.channels, spec.channels, spec.groups});
    return LayerFactory::MakeGroupNorm(weights, spec);
  }

  std::unique_ptr<LayerNorm> MakeLayerNorm(const Weights& weights,
                                           const LayerNorm::Spec& spec) const override {
    Note({Kind::kLayerNorm, Role::kPlain, spec.channels, spec.channels});
    return LayerFactory::MakeLayerNorm(weights, spec);
  }

  std::unique_ptr<Attention> MakeAttention(const Attention::Spec& spec) const override {
    const bool cross = spec.keys == Attention::Keys::kContext;
    const int64_t channels = spec.heads * spec.head_size;
    Note({cross ? Kind::kCrossAttention : Kind::kSelfAttention, Role::kInner, channels, channels,
          spec.heads},
         /*in_attention=*/true,
         spec.keys == Attention::Keys::kTextAndImage ? Tokens::kTextAndImage : Tokens::kImage);
    return LayerFactory::MakeAttention(spec);
  }

  std::unique_ptr<RmsNorm> MakeRmsNorm(const std::vector<Weights>& sections,
                                       const RmsNorm::Spec& spec) const override {
    Note({Kind::kRmsNorm, Role::kInner, spec.channels, spec.channels * std::ssize(sections),
          spec.heads, /*bias=*/false, spec.per_pixel},
         /*in_attention=*/true);
    return LayerFactory::MakeRmsNorm(sections, spec);
  }

  at::Tensor MakeTable(const Weights& weights, const std::string& name,
                       at::IntArrayRef shape) const override {
    at::Tensor table = LayerFactory::MakeTable(weights, name, shape);
    Note({.kind = Kind::kTable, .out = table.numel(), .per_pixel = false});
    return table;
  }

 private:
  using Kind = LayerShape::Kind;

  void Note(LayerShape layer, bool in_attention = false, Tokens tokens = Tokens::kImage) const {
    layer.tokens = tokens;
    layer.in_attention = in_attention;
    layers_.push_back(layer);
  }

  std::vector<LayerShape>& layers_;
};

}  // namespace

std::vector<ValueId> Network::Add(const std::string& name, std::vector<ValueId> inputs,
                                  const std::vector<ValueShape>& outputs, Builder<Segment> build) {
  SegmentShape& segment = segments.emplace_back(SegmentShape{name, std::move(inputs)});
  for (const ValueShape& output : outputs) {
    made.push_back(output);
    segment.outputs.push_back(static_cast<ValueId>(made.size()));
  }
  builders.push_back(std::move(build));
  return segment.outputs;
}

at::Tensor NewRowTensor(const TensorShape& shape, const at::TensorOptions& options) {
  return at::empty(shape.sizes, shape.is_fp32 ? options.dtype(at::kFloat) : options).unsqueeze(0);
}

Conditioning RandomConditioning(const ConditioningShapes& shapes,
                                const at::TensorOptions& options) {
  Conditioning conditioning;
  for (const auto& [name, shape] : shapes)
    conditioning[name] = NewRowTensor(shape, options).normal_();
  return conditioning;
}

weights::Shapes Measure(Network& network,
                        const std::shared_ptr<const weights::Checkpoint>& checkpoint) {
  const Weights weights(checkpoint, at::TensorOptions(at::kMeta));
  if (network.build_embedder) network.build_embedder(LayerFactory(), weights);
  network.modulation_outputs.clear();
  network.embedder_parameters = weights.parameters_read();
  for (size_t i = 0; i < network.segments.size(); ++i) {
    std::vector<LayerShape>& layers = network.segments[i].layers;
    layers.clear();
    const std::unique_ptr<Segment> segment = network.builders[i](MeasuringFactory(layers), weights);
    const kernels::LinearMethod* modulation = segment->BareModulation();
    network.modulation_outputs.push_back(modulation != nullptr ? modulation->weight().values.size(0)
                                                               : 0);
  }
  return weights.shapes_read();
}

}  // namespace tessera::nn
