#include "worker/nn/layer_factory.h"

#include <string>
#include <utility>

#include "worker/kernels/fp8.h"
#include "worker/kernels/upsample.h"
#include "worker/nn/adapter.h"

namespace tessera::nn {
namespace {

// Null if the step does not adapt the layer.
const weights::LoraFactors* Adaptation(const Step& step, const std::vector<weights::Site>& sites,
                                       int64_t outputs, const at::Tensor& x) {
  if (step.adapter == nullptr) return nullptr;
  const weights::LoraFactors& factors = step.adapter->FactorsOf(sites, outputs, x.options());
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
    const LayerShape shape = {
        .role = spec.role, .in = spec.in, .out = weight_.size(0), .per_pixel = spec.per_pixel};
    if (sections[0].has_fp8_products() && shape.TakesFp8()) {
      const auto [values, scales] = kernels::QuantiseRows(weight_);
      sections[0].NoteBytesSaved(
          static_cast<int64_t>(weight_.nbytes() - values.nbytes() - scales.nbytes()));
      weight_ = values;
      scales_ = scales;
      if (!spec.bias) bias_ = at::zeros({weight_.size(0)}, sections[0].options());
    }
  }

  at::Tensor Forward(const at::Tensor& x, Step& step, const Epilogue& epilogue) const override {
    const weights::LoraFactors* lora = Adaptation(step, sites_, weight_.size(0), x);
    if (lora == nullptr) return Multiply(x, activation_, epilogue.residual);
    const at::Tensor plain = Multiply(x, Activation::kNone, {});
    const at::Tensor y =
        kernels::Activate(Project(Project(x, lora->down, {}), lora->up, plain), activation_);
    return epilogue.residual.defined() ? y.add_(epilogue.residual) : y;
  }

 private:
  at::Tensor Multiply(const at::Tensor& x, Activation activation,
                      const at::Tensor& residual) const {
    return scales_.defined()
               ? kernels::Fp8Linear(x, {weight_, scales_}, bias_, activation, residual)
               : kernels::Linear(x, weight_, bias_, activation, residual);
  }

  at::Tensor weight_;
  at::Tensor scales_;  // Only if the weight is fp8.
  at::Tensor bias_;
  Activation activation_;
  std::vector<weights::Site> sites_;
};

class DeviceConv final : public Conv {
 public:
  DeviceConv(const Weights& weights, const Spec& spec) : spec_(spec), sites_({weights.site()}) {
    const int64_t side = spec.kernel;
    const at::Tensor weight =
        spec.depth == 0
            ? weights.Get("weight", {spec.out, spec.in, side, side})
            : weights.Get("weight", {spec.out, spec.in / spec.depth, spec.depth, side, side})
                  .transpose(1, 2)
                  .flatten(1, 2);
    weight_ = weights.Keep(weight.contiguous(at::MemoryFormat::ChannelsLast));
    if (spec.bias) bias_ = weights.Keep(weights.Get("bias", {spec.out}));
  }

  at::Tensor Forward(const at::Tensor& x, Step& step, const Epilogue& epilogue) const override {
    const at::Tensor y = Convolve(x, weight_, bias_, epilogue.residual);
    const weights::LoraFactors* lora = Adaptation(step, sites_, spec_.out, x);
    return lora == nullptr ? y : Project(Convolve(x, lora->down, {}, {}), lora->up, y);
  }

  at::Tensor ForwardUpsampled(const at::Tensor& x, Extent target, Step& step) const override {
    // With fewer, folding the filter takes longer than it saves.
    constexpr int64_t kLeastPixels = 1024;
    const bool folds = x.size(1) * x.size(2) >= kLeastPixels &&
                       target == Extent{2 * x.size(1), 2 * x.size(2)} && spec_.kernel == 3 &&
                       spec_.stride == 1 && spec_.padding == Padding() &&
                       Adaptation(step, sites_, spec_.out, x) == nullptr;
    return folds ? kernels::UpsampledConv2d(x, weight_, bias_)
                 : Conv::ForwardUpsampled(x, target, step);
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
    return kernels::LayerNorm(x, weight_, bias_, epsilon_);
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

  at::Tensor Forward(const at::Tensor& x, const Fused& fused) const override {
    const at::Tensor y = kernels::RmsNorm(x.unflatten(-1, weight_.sizes()), epsilon_) * weight_;
    return (fused.turns.defined() ? kernels::Rotate(y, fused.turns.unsqueeze(-2)) : y).flatten(-2);
  }

 private:
  at::Tensor weight_;
  double epsilon_;
};

class DeviceAttention final : public Attention {
 public:
  explicit DeviceAttention(const Spec& spec) : spec_(spec) {}

  at::Tensor Forward(const at::Tensor& query, const at::Tensor& key_value,
                     Step& step) const override {
    if (spec_.keys == Keys::kEarlierTokens && !step.histories.empty())
      return AttendToHistories(query, key_value, step);
    return kernels::Attention(query, key_value, spec_.head_size,
                              /*causal=*/spec_.keys == Keys::kEarlierTokens,
                              spec_.keys == Keys::kContext ? step.context_bias : at::Tensor());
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

std::unique_ptr<RmsNorm> LayerFactory::MakeRmsNorm(const std::vector<Weights>& sections,
                                                   const RmsNorm::Spec& spec) const {
  return std::make_unique<DeviceRmsNorm>(ReadRmsNorm(sections, spec.channels), spec.epsilon);
}

at::Tensor LayerFactory::MakeTable(const Weights& weights, const std::string& name,
                                   at::IntArrayRef shape) const {
  return weights.Keep(weights.Get(name, shape));
}

at::Tensor LayerFactory::ReadRmsNorm(const std::vector<Weights>& sections, int64_t channels) {
  std::vector<at::Tensor> parts;
  parts.reserve(sections.size());
  for (const Weights& section : sections) parts.push_back(section.Get("weight", {channels}));
  return sections[0].Keep(at::stack(parts));
}

kernels::GroupNormParameters LayerFactory::ReadGroupNorm(const Weights& weights,
                                                         const GroupNorm::Spec& spec) {
  return {.groups = spec.groups,
          .epsilon = spec.epsilon,
          .weight = weights.Keep(weights.Get("weight", {spec.channels})),
          .bias = weights.Keep(weights.Get("bias", {spec.channels}))};
}

}  // namespace tessera::nn
