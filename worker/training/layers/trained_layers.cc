#include "worker/training/layers/trained_layers.h"

#include <utility>

#include <absl/strings/match.h>

namespace tessera::training {
namespace {

using nn::Activation;

struct LayerTensors {
  at::Tensor weight, bias;
  at::Tensor down, up;  // Undefined without a LoRA.
};

at::Tensor Plus(const at::Tensor& x, const at::Tensor& term) {
  return term.defined() ? x + term : x;
}

at::Tensor InKernelLayout(const at::Tensor& weight) {
  return weight.dim() == 4 ? weight.contiguous(at::MemoryFormat::ChannelsLast) : weight;
}

at::Tensor Activated(Operations& operations, const at::Tensor& x, Activation activation) {
  if (activation == Activation::kNone) return x;
  const auto activate = [activation](const Tensors& inputs) {
    // The kernel's SiLU is in place, for which autograd would copy the input.
    return activation == Activation::kSilu ? at::silu(inputs[0])
                                           : kernels::Activate(inputs[0], activation);
  };
  return operations.Apply(activate, {x});
}

class TrainedLinear final : public nn::Linear {
 public:
  TrainedLinear(Operations& operations, LayerTensors tensors, const Spec& spec)
      : operations_(operations), tensors_(std::move(tensors)), spec_(spec) {}

  at::Tensor Forward(const nn::Activations& input, nn::Step& /*step*/,
                     const nn::Epilogue& epilogue) const override {
    const at::Tensor& x = input.values;
    const auto& [weight, bias, down, up] = tensors_;
    const bool is_shared = !spec_.per_pixel;
    at::Tensor y = operations_.Product(x, weight, bias, is_shared);
    if (down.defined()) {
      // Each section's ranks feed only its own outputs.
      Tensors sections = operations_.Product(x, down, {}, is_shared).split(up.size(1), -1);
      for (int64_t i = 0; i < std::ssize(sections); ++i) {
        sections[i] = operations_.Product(sections[i], up.narrow(0, i * spec_.out, spec_.out), {});
      }
      y = y + (sections.size() == 1 ? sections[0] : at::cat(sections, -1));
    }
    TORCH_CHECK(!epilogue.gate.defined(), "a gated layer cannot be trained");
    return Plus(Activated(operations_, y, spec_.activation), epilogue.residual);
  }

 private:
  Operations& operations_;
  LayerTensors tensors_;
  Spec spec_;
};

class TrainedConv final : public nn::Conv {
 public:
  TrainedConv(Operations& operations, LayerTensors tensors, const Spec& spec)
      : operations_(operations), tensors_(std::move(tensors)), spec_(spec) {}

  at::Tensor Forward(const nn::Activations& input, nn::Step& /*step*/,
                     const nn::Epilogue& epilogue) const override {
    const at::Tensor& x = input.values;
    const auto& [weight, bias, down, up] = tensors_;
    // The kernel pads opposite sides alike.
    const auto [top, bottom, left, right] = spec_.padding;
    const at::Tensor padded =
        top == bottom && left == right
            ? x
            : at::constant_pad_nd(x, {0, 0, 0, right - left, 0, bottom - top});
    at::Tensor y = operations_.Convolve(padded, weight, bias, spec_.stride, {top, left});
    if (down.defined()) {
      y = y + operations_.Product(operations_.Convolve(padded, down, {}, spec_.stride, {top, left}),
                                  up, {});
    }
    return Plus(y, epilogue.residual);
  }

 private:
  Operations& operations_;
  LayerTensors tensors_;
  Spec spec_;
};

class TrainedGroupNorm final : public nn::GroupNorm {
 public:
  TrainedGroupNorm(Operations& operations, kernels::GroupNormParameters parameters)
      : operations_(operations), parameters_(std::move(parameters)) {}

  nn::Activations Forward(const at::Tensor& x, nn::Step& /*step*/,
                          const Fused& fused) const override {
    const at::Tensor shifted =
        fused.shift.defined() ? x + fused.shift.unsqueeze(1).unsqueeze(1) : x;
    return Activated(operations_, operations_.GroupNorm(shifted, parameters_),
                     fused.silu ? Activation::kSilu : Activation::kNone);
  }

 private:
  Operations& operations_;
  kernels::GroupNormParameters parameters_;
};

class TrainedLayerNorm final : public nn::LayerNorm {
 public:
  TrainedLayerNorm(Operations& operations, LayerTensors tensors, double epsilon)
      : operations_(operations), tensors_(std::move(tensors)), epsilon_(epsilon) {}

  nn::Activations Forward(const at::Tensor& x, nn::Precision /*precision*/) const override {
    return operations_.LayerNorm(x, tensors_.weight, tensors_.bias, epsilon_);
  }

 private:
  Operations& operations_;
  LayerTensors tensors_;
  double epsilon_;
};

class TrainedAttention final : public nn::Attention {
 public:
  TrainedAttention(Operations& operations, std::unique_ptr<nn::Attention> plain)
      : operations_(operations), plain_(std::move(plain)) {}

  at::Tensor Forward(const at::Tensor& query, const at::Tensor& key_value,
                     const at::Tensor& key_bias, nn::Step& /*step*/) const override {
    const auto attend = [this, key_bias](const Tensors& inputs) {
      const int64_t keys = inputs[1][0].numel() / inputs[1].size(-1);
      // The scores, and the sum that they weight.
      operations_.CountProduct(2 * inputs[0].numel() * keys, inputs[0], inputs[1]);
      nn::Step whole_sequence;
      return plain_->Forward(inputs[0], inputs[1], key_bias, whole_sequence);
    };
    return operations_.Apply(attend, {query, key_value});
  }

 private:
  Operations& operations_;
  std::unique_ptr<nn::Attention> plain_;
};

}  // namespace

void TrainedLayerFactory::Learn(const Sections& sections, const std::string& name,
                                const at::Tensor& value) const {
  Parameter parameter = {.value = value.requires_grad_()};
  for (const nn::Weights& section : sections) {
    parameter.names.push_back(section.site().layer + "." + name);
  }
  parameters_.push_back(std::move(parameter));
}

at::Tensor TrainedLayerFactory::Read(const Sections& sections, const std::string& name,
                                     at::IntArrayRef shape) const {
  Tensors parts;
  for (const nn::Weights& section : sections) parts.push_back(section.Get(name, shape));
  at::Tensor value = InKernelLayout(at::cat(parts));
  if (lora_.rank == 0) Learn(sections, name, value);
  return value;
}

at::Tensor TrainedLayerFactory::Factor(const Sections& sections, const std::string& name,
                                       std::vector<int64_t> shape) const {
  const bool is_projection = absl::StrContains(sections[0].site().layer, ".to_");
  if (lora_.rank == 0 || !(lora_.every_layer || is_projection)) return {};
  shape[0] *= std::ssize(sections);
  at::Tensor value = InKernelLayout(at::zeros(shape, sections[0].options()));
  Learn(sections, name, value);
  return value;
}

std::unique_ptr<nn::Linear> TrainedLayerFactory::MakeFusedLinear(
    const Sections& sections, const nn::Linear::Spec& spec) const {
  LayerTensors tensors = {Read(sections, "weight", {spec.out, spec.in}),
                          spec.bias ? Read(sections, "bias", {spec.out}) : at::Tensor(),
                          Factor(sections, kLoraDown, {lora_.rank, spec.in}),
                          Factor(sections, kLoraUp, {spec.out, lora_.rank})};
  return std::make_unique<TrainedLinear>(operations_, std::move(tensors), spec);
}

std::unique_ptr<nn::Conv> TrainedLayerFactory::MakeConv(const nn::Weights& weights,
                                                        const nn::Conv::Spec& spec) const {
  LayerTensors tensors = {
      Read({weights}, "weight", {spec.out, spec.in, spec.kernel, spec.kernel}),
      spec.bias ? Read({weights}, "bias", {spec.out}) : at::Tensor(),
      Factor({weights}, kLoraDown, {lora_.rank, spec.in, spec.kernel, spec.kernel}),
      Factor({weights}, kLoraUp, {spec.out, lora_.rank})};
  return std::make_unique<TrainedConv>(operations_, std::move(tensors), spec);
}

std::unique_ptr<nn::GroupNorm> TrainedLayerFactory::MakeGroupNorm(
    const nn::Weights& weights, const nn::GroupNorm::Spec& spec) const {
  return std::make_unique<TrainedGroupNorm>(
      operations_, kernels::GroupNormParameters{spec.groups, spec.epsilon,
                                                Read({weights}, "weight", {spec.channels}),
                                                Read({weights}, "bias", {spec.channels})});
}

std::unique_ptr<nn::LayerNorm> TrainedLayerFactory::MakeLayerNorm(
    const nn::Weights& weights, const nn::LayerNorm::Spec& spec) const {
  LayerTensors tensors = {Read({weights}, "weight", {spec.channels}),
                          Read({weights}, "bias", {spec.channels})};
  return std::make_unique<TrainedLayerNorm>(operations_, std::move(tensors), spec.epsilon);
}

std::unique_ptr<nn::Attention> TrainedLayerFactory::MakeAttention(
    const nn::Attention::Spec& spec) const {
  return std::make_unique<TrainedAttention>(operations_, LayerFactory::MakeAttention(spec));
}

}  // namespace tessera::training
