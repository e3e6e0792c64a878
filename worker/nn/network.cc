#include "worker/nn/network.h"

namespace tessera::nn {
namespace {

// Notes the shape of each layer that it makes.
class MeasuringFactory final : public LayerFactory {
 public:
  explicit MeasuringFactory(std::vector<LayerShape>& layers) : layers_(layers) {}

  std::unique_ptr<Linear> MakeFusedLinear(const std::vector<Weights>& sections,
                                          const Linear::Spec& spec) const override {
    layers_.push_back({Kind::kLinear, spec.role, spec.in, spec.out * std::ssize(sections),
                       spec.units, spec.bias, spec.per_pixel});
    return LayerFactory::MakeFusedLinear(sections, spec);
  }

  std::unique_ptr<Conv> MakeConv(const Weights& weights, const Conv::Spec& spec) const override {
    layers_.push_back({Kind::kConv, spec.role, spec.in, spec.out, spec.units, spec.bias,
                       /*per_pixel=*/true, spec.kernel, spec.stride, spec.padding.top});
    return LayerFactory::MakeConv(weights, spec);
  }

  std::unique_ptr<GroupNorm> MakeGroupNorm(const Weights& weights,
                                           const GroupNorm::Spec& spec) const override {
    layers_.push_back({Kind::kGroupNorm, spec.role, spec.channels, spec.channels, spec.groups});
    return LayerFactory::MakeGroupNorm(weights, spec);
  }

  std::unique_ptr<LayerNorm> MakeLayerNorm(const Weights& weights,
                                           const LayerNorm::Spec& spec) const override {
    layers_.push_back({Kind::kLayerNorm, Role::kPlain, spec.channels, spec.channels});
    return LayerFactory::MakeLayerNorm(weights, spec);
  }

  std::unique_ptr<Attention> MakeAttention(const Attention::Spec& spec) const override {
    const bool cross = spec.keys == Attention::Keys::kContext;
    const int64_t channels = spec.heads * spec.head_size;
    layers_.push_back({cross ? Kind::kCrossAttention : Kind::kSelfAttention, Role::kInner, channels,
                       channels, spec.heads});
    return LayerFactory::MakeAttention(spec);
  }

 private:
  using Kind = LayerShape::Kind;

  std::vector<LayerShape>& layers_;
};

}  // namespace

weights::Shapes Measure(Network& network,
                        const std::shared_ptr<const weights::Checkpoint>& checkpoint) {
  const Weights weights(checkpoint, at::TensorOptions(at::kMeta));
  if (network.build_time_embedder) network.build_time_embedder(LayerFactory(), weights);
  network.time_embedder_parameters = weights.parameters_read();
  for (size_t i = 0; i < network.segments.size(); ++i) {
    network.segments[i].layers.clear();
    network.builders[i](MeasuringFactory(network.segments[i].layers), weights);
  }
  return weights.shapes_read();
}

}  // namespace tessera::nn
