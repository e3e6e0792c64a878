#include "worker/nn/network.h"

namespace tessera::nn {
namespace {

// Notes the shape of each layer that it makes.
class MeasuringFactory final : public LayerFactory {
 public:
  // The factory for attention has no `for_attention` of its own.
  MeasuringFactory(std::vector<LayerShape>& layers, const LayerFactory* for_attention)
      : layers_(layers), for_attention_(for_attention) {}

  const LayerFactory& ForAttention() const override {
    return for_attention_ != nullptr ? *for_attention_ : *this;
  }

  std::unique_ptr<Linear> MakeFusedLinear(const std::vector<Weights>& sections,
                                          const Linear::Spec& spec) const override {
    Note({Kind::kLinear, spec.role, spec.in, spec.out * std::ssize(sections), spec.units, spec.bias,
          spec.per_pixel});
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
          spec.heads});
    return LayerFactory::MakeAttention(spec);
  }

  std::unique_ptr<RmsNorm> MakeRmsNorm(const std::vector<Weights>& sections,
                                       const RmsNorm::Spec& spec) const override {
    Note({Kind::kRmsNorm, Role::kInner, spec.channels, spec.channels * std::ssize(sections),
          spec.heads, /*bias=*/false, spec.per_pixel});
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

  void Note(LayerShape layer) const {
    layer.in_attention = for_attention_ == nullptr;
    layers_.push_back(layer);
  }

  std::vector<LayerShape>& layers_;
  const LayerFactory* for_attention_;
};

}  // namespace

weights::Shapes Measure(Network& network,
                        const std::shared_ptr<const weights::Checkpoint>& checkpoint) {
  const Weights weights(checkpoint, at::TensorOptions(at::kMeta));
  if (network.build_time_embedder) network.build_time_embedder(LayerFactory(), weights);
  network.time_embedder_parameters = weights.parameters_read();
  for (size_t i = 0; i < network.segments.size(); ++i) {
    std::vector<LayerShape>& layers = network.segments[i].layers;
    layers.clear();
    const MeasuringFactory for_attention(layers, nullptr);
    network.builders[i](MeasuringFactory(layers, &for_attention), weights);
  }
  return weights.shapes_read();
}

}  // namespace tessera::nn
