#include "worker/nn/layer_factory.h"

#include <string>
#include <utility>

#include "worker/nn/adapter.h"

namespace tessera::nn {
namespace {

// Null if the step does not adapt the layer.
const weights::LoraFactors* Adaptation(const Step& step, const std::vector<weights::Site>& sites,
                                       const at::Tensor& weight) {
  if (step.adapter == nullptr) return nullptr;
  const weights::LoraFactors& factors =
      step.adapter->FactorsOf(sites, weight.size(0), weight.options());
  return factors.up.defined() ? &factors : nullptr;
}

at::Tensor Project(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& residual) {
  return kernels::Linear(x, weight, /*bias=*/{}, Activation::kNone, residual);
}

class DeviceLinear final : public Linear {
 public:
  DeviceLinear(const std::vector<Weights>& sections, const Spec& spec)
      : activation_(spec.activation) {
    const auto fuse = [&](const std::string& name, at::IntArrayRef shape) {
      std::vector<at::Tensor> parts;
      parts.reserve(sections.size());
      for (const Weights& section : sections) parts.push_back(section.Get(name, shape));
      return sections[0].Keep(parts.size() == 1 ? parts[0] : at::cat(parts));
    };
    weight_ = fuse("weight", {spec.out, spec.in});
    if (spec.bias) bias_ = fuse("bias", {spec.out});
    for (const Weights& section : sections) sites_.push_back(section.site());
  }

  at::Tensor Forward(const at::Tensor& x, Step& step, const Epilogue& epilogue) const override {
    const weights::LoraFactors* lora = Adaptation(step, sites_, weight_);
    if (lora == nullptr) return kernels::Linear(x, weight_, bias_, activation_, epilogue.residual);
    const at::Tensor plain = kernels::Linear(x, weight_, bias_, Activation::kNone, {});
    const at::Tensor y =
        kernels::Activate(Project(Project(x, lora->down, {}), lora->up, plain), activation_);
    return epilogue.residual.defined() ? y.add_(epilogue.residual) : y;
  }

 private:
  at::Tensor weight_;
  at::Tensor bias_;
  Activation activation_;
  std::vector<weights::Site> sites_;
};

class DeviceConv final : public Conv {
 public:
  DeviceConv(const Weights& weights, const Spec& spec) : spec_(spec), sites_({weights.site()}) {
    const at::Tensor weight = weights.Get("weight", {spec.out, spec.in, spec.kernel, spec.kernel});
    weight_ = weights.Keep(weight.contiguous(at::MemoryFormat::ChannelsLast));
    if (spec.bias) bias_ = weights.Keep(weights.Get("bias", {spec.out}));
  }

  at::Tensor Forward(const at::Tensor& x, Step& step, const Epilogue& epilogue) const override {
    const at::Tensor y = Convolve(x, weight_, bias_, epilogue.residual);
    const weights::LoraFactors* lora = Adaptation(step, sites_, weight_);
    return lora == nullptr ? y : Project(Convolve(x, lora->down, {}, {}), lora->up, y);
  }

 private:
  at::Tensor Convolve(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                      const at::Tensor& residual) const {
    const auto [top, bottom, left, right] = spec_.padding;
    if (top == bottom && left == right)
      return kernels::Conv2d(x, weight, bias, spec_.stride, {top, left}, residual);
    const at::Tensor padded = at::constant_pad_nd(x, {0, 0, left, right, top, bottom});
    return kernels::Conv2d(padded, weight, bias, spec_.stride, {0, 0}, residual);
  }

  at::Tensor weight_;
  at::Tensor bias_;
  Spec spec_;
  std::vector<weights::Site> sites_;
};

class DeviceGroupNorm final : public GroupNorm {
 public:
  explicit DeviceGroupNorm(kernels::GroupNormParameters parameters)
      : parameters_(std::move(parameters)) {}

  at::Tensor Forward(const at::Tensor& x, Step& /*step*/, const Fused& fused) const override {
    return kernels::GroupNorm(x, fused.shift, parameters_, fused.silu);
  }

 private:
  kernels::GroupNormParameters parameters_;
};

class DeviceLayerNorm final : public LayerNorm {
 public:
  DeviceLayerNorm(const Weights& weights, const Spec& spec)
      : weight_(weights.Keep(weights.Get("weight", {spec.channels}))),
        bias_(weights.Keep(weights.Get("bias", {spec.channels}))),
        epsilon_(spec.epsilon) {}

  at::Tensor Forward(const at::Tensor& x) const override {
    return at::layer_norm(x, weight_.sizes(), weight_, bias_, epsilon_);
  }

 private:
  at::Tensor weight_;
  at::Tensor bias_;
  double epsilon_;
};

class DeviceAttention final : public Attention {
 public:
  explicit DeviceAttention(const Spec& spec) : spec_(spec) {}

  at::Tensor Forward(const at::Tensor& query, const at::Tensor& key_value,
                     Step& /*step*/) const override {
    return kernels::Attention(query, key_value, spec_.head_size,
                              /*causal=*/spec_.keys == Keys::kEarlierTokens);
  }

 private:
  Spec spec_;
};

}  // namespace

std::unique_ptr<Linear> LayerFactory::MakeFusedLinear(const std::vector<Weights>& sections,
                                                      const Linear::Spec& spec) const {
  return std::make_unique<DeviceLinear>(sections, spec);
}

std::unique_ptr<Conv> LayerFactory::MakeConv(const Weights& weights, const Conv::Spec& spec) const {
  return std::make_unique<DeviceConv>(weights, spec);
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

kernels::GroupNormParameters LayerFactory::ReadGroupNorm(const Weights& weights,
                                                         const GroupNorm::Spec& spec) {
  return {.groups = spec.groups,
          .epsilon = spec.epsilon,
          .weight = weights.Keep(weights.Get("weight", {spec.channels})),
          .bias = weights.Keep(weights.Get("bias", {spec.channels}))};
}

}  // namespace tessera::nn
