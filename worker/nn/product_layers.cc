#include "worker/nn/product_layers.h"

#include <optional>
#include <string>
#include <utility>

#include "worker/kernels/methods.h"
#include "worker/nn/adapter.h"

namespace tessera::nn {
namespace {

using kernels::ConvMethod;
using kernels::LinearMethod;
using weights::LoraFactors;
using weights::Weights;

// A layer's method, and one with the step's adapter merged in if there is room for that.
template <typename Method>
class Adaptable {
 public:
  // make(weight, precision) returns a Method.
  template <typename Make>
  Adaptable(const std::vector<Weights>& sections, const at::Tensor& weight, Precision precision,
            bool may_merge, const Make& make)
      : plain_(make(weight, precision)),
        layer_{.outputs = weight.size(0), .options = weight.options()} {
    for (const Weights& section : sections) layer_.sites.push_back(section.site());
    if (precision == Precision::kFp8) {
      const auto& [values, scales] = plain_.weight();
      sections[0].NoteBytesSaved(
          static_cast<int64_t>(weight.nbytes() - values.nbytes() - scales.nbytes()));
    } else if (may_merge && sections[0].has_spare_copies()) {
      layer_.spare = std::make_shared<SpareWeight>(SpareWeight{weight, at::empty_like(weight)});
      merged_ = make(layer_.spare->merged, precision);
    }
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
    return step.adapter == nullptr ? nullptr : step.adapter->For(layer_);
  }

  // For one product. To keep it would take as much memory as a spare weight.
  at::Tensor WeightWith(const AdaptedLayer& adapted) const {
    return adapted.Merged(plain_.weight().Widened(dtype()));
  }

  const Method& plain() const { return plain_; }
  at::ScalarType dtype() const { return layer_.options.dtype().toScalarType(); }

 private:
  Method plain_;
  AdaptableLayer layer_;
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

}  // namespace

std::unique_ptr<Linear> MakeDeviceLinear(const std::vector<Weights>& sections,
                                         const Linear::Spec& spec) {
  const auto fuse = [&](const std::string& name, at::IntArrayRef shape) {
    std::vector<at::Tensor> parts;
    parts.reserve(sections.size());
    for (const Weights& section : sections) parts.push_back(section.Get(name, shape));
    return sections[0].Keep(parts.size() == 1 ? parts[0] : at::cat(parts));
  };
  const at::Tensor weight = fuse("weight", {spec.out, spec.in});
  const at::Tensor bias = spec.bias ? fuse("bias", {spec.out}) : at::Tensor();
  const LayerShape shape = {
      .role = spec.role, .in = spec.in, .out = weight.size(0), .per_pixel = spec.per_pixel};
  const bool is_fp8 = sections[0].has_fp8_products() && shape.TakesFp8();
  return std::make_unique<DeviceLinear>(
      Adaptable<LinearMethod>(sections, weight, is_fp8 ? Precision::kFp8 : Precision::kSame,
                              /*may_merge=*/spec.per_pixel,
                              [&](const at::Tensor& own, Precision precision) {
                                return LinearMethod(own, bias, precision);
                              }),
      spec.activation);
}

std::unique_ptr<Conv> MakeDeviceConv(const Weights& weights, const Conv::Spec& spec) {
  const int64_t side = spec.kernel;
  const at::Tensor stored =
      spec.depth == 0
          ? weights.Get("weight", {spec.out, spec.in, side, side})
          : weights.Get("weight", {spec.out, spec.in / spec.depth, spec.depth, side, side})
                .transpose(1, 2)
                .flatten(1, 2);
  const at::Tensor weight = weights.Keep(stored.contiguous(at::MemoryFormat::ChannelsLast));
  const at::Tensor bias = spec.bias ? weights.Keep(weights.Get("bias", {spec.out})) : at::Tensor();
  const auto [top, bottom, left, right] = spec.padding;
  const ConvMethod::Options geometry = {spec.stride, {top, bottom, left, right}};
  const bool is_fp8 = weights.has_fp8_products() && spec.input == Conv::Input::kNormalised &&
                      ConvMethod::GainsFromFp8(weight);
  const auto make = [&](const at::Tensor& own, Precision precision) {
    ConvMethod::Options options = geometry;
    options.precision = precision;
    // What is packed from a weight must not outlast its values.
    options.folds_upsampling = spec.input == Conv::Input::kUpsampled && own.is_same(weight) &&
                               !weights.are_managed() && !own.is_meta();
    return ConvMethod(own, bias, options);
  };
  return std::make_unique<DeviceConv>(
      Adaptable<ConvMethod>({weights}, weight, is_fp8 ? Precision::kFp8 : Precision::kSame,
                            /*may_merge=*/true, make),
      geometry);
}

}  // namespace tessera::nn
