#include "worker/nn/product_layers.h"

#include <array>
#include <optional>
#include <string>
#include <utility>

#include "worker/kernels/methods.h"
#include "worker/nn/adapter.h"
#include "worker/weights/weight_set.h"

namespace tessera::nn {
namespace {

using kernels::ConvMethod;
using kernels::LinearMethod;
using weights::LoraFactors;
using weights::Weights;

std::shared_ptr<SpareWeight> SpareFor(const at::Tensor& weight, const Weights& weights) {
  weights::WeightSet* const parking = weights.parking();
  auto spare = std::make_shared<SpareWeight>(SpareWeight{
      weight, parking != nullptr ? parking->NewScratch(weight) : at::empty_like(weight)});
  if (parking != nullptr) parking->AddScratch(spare->merged, [spare] { spare->holder = 0; });
  return spare;
}

// A layer's method, and one with the step's adapter merged in if there is room for that. Copies
// share all their tensors, and are one layer to adapters.
template <typename Method>
class Adaptable {
 public:
  // make(weight, bias) returns a Method.
  template <typename Make>
  Adaptable(const std::vector<Weights>& sections, const at::Tensor& weight, const at::Tensor& bias,
            bool may_merge, const Make& make)
      : plain_(make(weight, bias)) {
    const Weights& first = sections[0];
    plain_.KeepWith([&](const at::Tensor& tensor) { return first.Keep(tensor); });
    const auto& [values, scales] = plain_.weight();
    layer_->outputs = weight.size(0);
    layer_->options = weight.options().device(values.device());
    for (const Weights& section : sections) layer_->sites.push_back(section.site());
    if (plain_.weight().is_fp8()) {
      first.NoteBytesSaved(
          static_cast<int64_t>(weight.nbytes() - values.nbytes() - scales.nbytes()));
    } else if (may_merge && first.has_spare_copies()) {
      layer_->spare = SpareFor(values, first);
      merged_ = make(layer_->spare->merged, plain_.bias());
    }
  }

  // For a convolution.
  void SetPadding(const std::array<int64_t, 4>& padding) {
    plain_.set_padding(padding);
    if (merged_) merged_->set_padding(padding);
  }

  struct Choice {
    const Method& method;
    const AdaptedLayer* unmerged;  // What the method lacks, or null.
  };

  Choice For(const Step& step) const {
    const AdaptedLayer* adapted = AdaptedIn(step);
    if (adapted == nullptr || !merged_) return {plain_, adapted};
    return {*merged_, nullptr};
  }

  // Null if the step does not adapt the layer.
  const AdaptedLayer* AdaptedIn(const Step& step) const {
    return step.adapter == nullptr ? nullptr : step.adapter->For(*layer_);
  }

  // For one product. To keep it would take as much memory as a spare weight.
  at::Tensor WeightWith(const AdaptedLayer& adapted) const {
    return adapted.Merged(plain_.weight().Widened(dtype()));
  }

  const Method& plain() const { return plain_; }
  at::ScalarType dtype() const { return layer_->options.dtype().toScalarType(); }

 private:
  Method plain_;
  std::shared_ptr<AdaptableLayer> layer_ = std::make_shared<AdaptableLayer>();
  std::optional<Method> merged_;
};

at::Tensor Project(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& residual,
                   const at::Tensor& out = {}) {
  return kernels::Linear(x, weight, /*bias=*/{}, Activation::kNone, residual, /*gate=*/{}, out);
}

class DeviceLinear final : public Linear {
 public:
  DeviceLinear(Adaptable<LinearMethod> methods, Activation activation)
      : methods_(std::move(methods)), activation_(activation) {}

  at::Tensor Forward(const Activations& x, Step& step, const Epilogue& epilogue) const override {
    const auto [method, unmerged] = methods_.For(step);
    const auto& [residual, gate, out] = epilogue;
    if (unmerged == nullptr) return method.Apply(x, activation_, residual, gate, out);
    const at::Tensor wide = x.Widened(methods_.dtype());
    const LoraFactors* lora = unmerged->low_rank();
    if (lora == nullptr) {
      return LinearMethod(methods_.WeightWith(*unmerged), method.bias(), Precision::kSame)
          .Apply(wide, activation_, residual, gate, out);
    }
    const at::Tensor inner = Project(wide, lora->down, {});
    if (activation_ == Activation::kNone && !gate.defined())
      return Project(inner, lora->up, method.Apply(x, activation_, residual), out);
    return kernels::ApplyEpilogue(Project(inner, lora->up, method.Apply(x)), activation_, residual,
                                  gate, out);
  }

  Activations ForwardHidden(const Activations& x, Step& step, Precision precision) const override {
    if (precision == Precision::kSame || methods_.AdaptedIn(step) != nullptr)
      return Forward(x, step, {});
    return methods_.plain().ApplyQuantised(x, activation_);
  }

  Precision InputPrecision(const Step& step) const override {
    return methods_.plain().weight().is_fp8() && methods_.AdaptedIn(step) == nullptr
               ? Precision::kFp8
               : Precision::kSame;
  }

  const LinearMethod* BareMethod(const Step& step) const override {
    const bool is_bare = activation_ == Activation::kNone && methods_.AdaptedIn(step) == nullptr;
    return is_bare ? &methods_.plain() : nullptr;
  }

 private:
  Adaptable<LinearMethod> methods_;
  Activation activation_;
};

class DeviceConv final : public Conv {
 public:
  DeviceConv(Adaptable<ConvMethod> methods, const ConvMethod::Options& geometry)
      : methods_(std::move(methods)), geometry_(geometry) {}

  at::Tensor Forward(const Activations& x, Step& step, const Epilogue& epilogue) const override {
    const auto [method, unmerged] = methods_.For(step);
    if (unmerged == nullptr) return method.Apply(x, epilogue.residual);
    const at::Tensor wide = x.Widened(methods_.dtype());
    const LoraFactors* lora = unmerged->low_rank();
    if (lora == nullptr) {
      return ConvMethod(methods_.WeightWith(*unmerged), method.bias(), geometry_)
          .Apply(wide, epilogue.residual);
    }
    const at::Tensor y = method.Apply(x, epilogue.residual);
    return Project(ConvMethod(lora->down, /*bias=*/{}, geometry_).Apply(wide), lora->up, y);
  }

  at::Tensor ForwardUpsampled(const at::Tensor& x, Extent target, Step& step) const override {
    const auto [method, unmerged] = methods_.For(step);
    return unmerged == nullptr ? method.ApplyUpsampled(x, target.height, target.width)
                               : Conv::ForwardUpsampled(x, target, step);
  }

  Precision input_precision() const override {
    return methods_.plain().weight().is_fp8() ? Precision::kFp8 : Precision::kSame;
  }

 private:
  Adaptable<ConvMethod> methods_;
  ConvMethod::Options geometry_;
};

Adaptable<LinearMethod> PackLinear(const std::vector<Weights>& sections, const Linear::Spec& spec) {
  const LayerShape shape = {.role = spec.role,
                            .in = spec.in,
                            .out = spec.out * std::ssize(sections),
                            .per_pixel = spec.per_pixel};
  const bool is_fp8 = sections[0].has_fp8_products() && shape.TakesFp8();
  const auto fuse = [&](const std::string& name, at::IntArrayRef sizes) {
    std::vector<at::Tensor> parts;
    parts.reserve(sections.size());
    for (const Weights& section : sections)
      parts.push_back((is_fp8 ? section : section.Staged()).Read(name, sizes));
    return parts.size() == 1 ? parts[0] : at::cat(parts);
  };
  const at::Tensor weight = fuse("weight", {spec.out, spec.in});
  return {sections, weight, spec.bias ? fuse("bias", {spec.out}) : at::Tensor(),
          /*may_merge=*/spec.per_pixel, [&](const at::Tensor& own, const at::Tensor& bias) {
            return LinearMethod(own, bias, is_fp8 ? Precision::kFp8 : Precision::kSame);
          }};
}

Adaptable<ConvMethod> PackConv(const Weights& weights, const Conv::Spec& spec,
                               const ConvMethod::Options& geometry) {
  const bool may_be_fp8 = weights.has_fp8_products() && spec.input == Conv::Input::kNormalised;
  // What is packed from a weight must not outlast its values.
  const bool folds = spec.input == Conv::Input::kUpsampled && !weights.are_managed() &&
                     (!weights.options().device().is_meta() || weights.parking() != nullptr);
  const Weights source = may_be_fp8 || folds ? weights : weights.Staged();
  const int64_t side = spec.kernel;
  const at::Tensor stored =
      spec.depth == 0
          ? source.Read("weight", {spec.out, spec.in, side, side})
          : source.Read("weight", {spec.out, spec.in / spec.depth, spec.depth, side, side})
                .transpose(1, 2)
                .flatten(1, 2);
  const at::Tensor weight = stored.contiguous(at::MemoryFormat::ChannelsLast);
  const auto make = [&](const at::Tensor& own, const at::Tensor& bias) {
    ConvMethod::Options options = geometry;
    if (may_be_fp8 && ConvMethod::GainsFromFp8(weight)) options.precision = Precision::kFp8;
    options.folds_upsampling = folds && own.is_same(weight);
    return ConvMethod(own, bias, options);
  };
  return {{weights},
          weight,
          spec.bias ? source.Read("bias", {spec.out}) : at::Tensor(),
          /*may_merge=*/true,
          make};
}

}  // namespace

std::unique_ptr<Linear> MakeDeviceLinear(const std::vector<Weights>& sections,
                                         const Linear::Spec& spec) {
  return std::make_unique<DeviceLinear>(
      sections[0].Once("linear of " + std::to_string(sections.size()),
                       [&] { return PackLinear(sections, spec); }),
      spec.activation);
}

std::unique_ptr<Conv> MakeDeviceConv(const Weights& weights, const Conv::Spec& spec) {
  const auto [top, bottom, left, right] = spec.padding;
  const ConvMethod::Options geometry = {spec.stride, {top, bottom, left, right}};
  Adaptable<ConvMethod> methods =
      weights.Once("conv", [&] { return PackConv(weights, spec, geometry); });
  methods.SetPadding(geometry.padding);  // A band's differs from a whole image's.
  return std::make_unique<DeviceConv>(std::move(methods), geometry);
}

}  // namespace tessera::nn
