#include "worker/nn/layer_factory.h"

#include <string>
#include <utility>

#include "worker/nn/product_layers.h"
#include "worker/nn/tiled_network.h"

namespace tessera::nn {
namespace {

class DeviceGroupNorm final : public GroupNorm {
 public:
  explicit DeviceGroupNorm(kernels::GroupNormParameters parameters)
      : parameters_(std::move(parameters)) {}

  Activations Forward(const at::Tensor& x, Step& step, const Fused& fused) const override {
    if (auto* tile = dynamic_cast<Tile*>(step.mode))
      return tile->Normalise(x, parameters_, step, fused);
    return kernels::GroupNorm(x, parameters_, fused);
  }

  kernels::JoinedNorm ForwardJoined(const at::Tensor& x, const at::Tensor& skip, Step& /*step*/,
                                    const Fused& fused) const override {
    return kernels::GroupNormOfJoined(x, skip, parameters_, fused);
  }

 private:
  kernels::GroupNormParameters parameters_;
};

class DeviceLayerNorm final : public LayerNorm {
 public:
  DeviceLayerNorm(const Weights& weights, const Spec& spec)
      : weight_(weights.Get("weight", {spec.channels})),
        bias_(weights.Get("bias", {spec.channels})),
        epsilon_(spec.epsilon) {}

  Activations Forward(const at::Tensor& x, Precision precision) const override {
    return kernels::LayerNorm(x, weight_, bias_, epsilon_, precision);
  }

 private:
  at::Tensor weight_;
  at::Tensor bias_;
  double epsilon_;
};

class DeviceRmsNorm final : public RmsNorm {
 public:
  DeviceRmsNorm(at::Tensor weight, double epsilon)
      : weight_(std::move(weight)), epsilon_(epsilon) {}

  void Normalise(const at::Tensor& x, const Fused& fused) const override {
    kernels::NormaliseQk(x, weight_, epsilon_, fused.rope);
  }

 private:
  at::Tensor weight_;
  double epsilon_;
};

class DeviceAttention final : public Attention {
 public:
  explicit DeviceAttention(const Spec& spec) : spec_(spec) {}

  at::Tensor Forward(const at::Tensor& query, const at::Tensor& key_value,
                     const at::Tensor& key_bias, Step& step) const override {
    if (spec_.keys == Keys::kEarlierTokens && !step.histories.empty())
      return AttendToHistories(query, key_value, step);
    return kernels::Attention(query, key_value, spec_.head_size,
                              /*causal=*/spec_.keys == Keys::kEarlierTokens, key_bias);
  }

 private:
  // Row by row, since each text has a length of its own.
  at::Tensor AttendToHistories(const at::Tensor& query, const at::Tensor& key_value,
                               const Step& step) const {
    const int64_t tokens = key_value.size(1);
    std::vector<at::Tensor> rows;
    for (int64_t row = 0; row < query.size(0); ++row) {
      History& history = *step.histories[row];
      at::Tensor& cache = history.kept[this];
      if (!cache.defined())
        cache = key_value.new_empty({1, history.capacity, 1, key_value.size(-1)});
      cache.narrow(1, history.length, tokens).copy_(key_value.narrow(0, row, 1));
      rows.push_back(kernels::Attention(query.narrow(0, row, 1),
                                        cache.narrow(1, 0, history.length + tokens),
                                        spec_.head_size, /*causal=*/true));
    }
    return rows.size() == 1 ? rows[0] : at::cat(rows);
  }

  Spec spec_;
};

}  // namespace

std::unique_ptr<Linear> LayerFactory::MakeFusedLinear(const std::vector<Weights>& sections,
                                                      const Linear::Spec& spec) const {
  return MakeDeviceLinear(sections, spec);
}

std::unique_ptr<Conv> LayerFactory::MakeConv(const Weights& weights, const Conv::Spec& spec) const {
  return MakeDeviceConv(weights, spec);
}

std::unique_ptr<GroupNorm> LayerFactory::MakeGroupNorm(const Weights& weights,
                                                       const GroupNorm::Spec& spec) const {
  return std::make_unique<DeviceGroupNorm>(ReadGroupNorm(weights, spec));
}

std::unique_ptr<LayerNorm> LayerFactory::MakeLayerNorm(const Weights& weights,
                                                       const LayerNorm::Spec& spec) const {
  return std::make_unique<DeviceLayerNorm>(weights, spec);
}

std::unique_ptr<Attention> LayerFactory::MakeAttention(const Attention::Spec& spec) const {
  return std::make_unique<DeviceAttention>(spec);
}

std::unique_ptr<RmsNorm> LayerFactory::MakeRmsNorm(const std::vector<Weights>& sections,
                                                   const RmsNorm::Spec& spec) const {
  return std::make_unique<DeviceRmsNorm>(ReadRmsNorm(sections, spec.channels), spec.epsilon);
}

at::Tensor LayerFactory::MakeTable(const Weights& weights, const std::string& name,
                                   at::IntArrayRef shape) const {
  return weights.Get(name, shape);
}

at::Tensor LayerFactory::ReadRmsNorm(const std::vector<Weights>& sections, int64_t channels) {
  return sections[0].Once("norms of " + std::to_string(sections.size()), [&] {
    std::vector<at::Tensor> parts;
    parts.reserve(sections.size());
    for (const Weights& section : sections)
      parts.push_back(section.Staged().Read("weight", {channels}));
    return sections[0].Keep(at::stack(parts));
  });
}

kernels::GroupNormParameters LayerFactory::ReadGroupNorm(const Weights& weights,
                                                         const GroupNorm::Spec& spec) {
  return weights.Once("group norm", [&] {
    kernels::GroupNormParameters parameters = {
        .groups = spec.groups,
        .epsilon = spec.epsilon,
        .weight = weights.Staged().Read("weight", {spec.channels}),
        .bias = weights.Staged().Read("bias", {spec.channels})};
    if (weights.has_fp8_products())
      parameters.fp8_scale = weights.Keep(kernels::GroupNormFp8Scale(parameters));
    parameters.weight = weights.Keep(parameters.weight);
    parameters.bias = weights.Keep(parameters.bias);
    return parameters;
  });
}

}  // namespace tessera::nn
