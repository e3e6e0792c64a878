#include "worker/parallel/tensor_layers.h"

#include <type_traits>
#include <utility>

namespace tessera::parallel {
namespace {

// A share of `size` channels that lie in `sections` equal sections, each of `units` units.
weights::Selection Select(int64_t dim, int64_t size, int64_t sections, int64_t units, Share share) {
  const int64_t section = size / sections;
  const int64_t unit = section / units;
  weights::Selection selection = {.dim = dim};
  for (int64_t i = 0; i < sections; ++i) {
    selection.runs.push_back({i * section + share.first * unit, share.count * unit});
  }
  return selection;
}

// Stands in for a Linear or a Conv of which this rank has nothing.
template <typename Layer>
class Absent final : public Layer {
 public:
  explicit Absent(int64_t out) : out_(out) {}

  at::Tensor Forward(const nn::Activations& x, nn::Step& /*step*/,
                     const nn::Epilogue& epilogue) const override {
    if (epilogue.residual.defined()) return epilogue.residual.clone();
    std::vector<int64_t> shape = x.values.sizes().vec();
    shape.back() = out_;
    return x.values.new_zeros(shape);
  }

 private:
  int64_t out_;
};

class AbsentGroupNorm final : public nn::GroupNorm {
 public:
  nn::Activations Forward(const at::Tensor& x, nn::Step& /*step*/,
                          const Fused& /*fused*/) const override {
    return x;
  }
};

class AbsentAttention final : public nn::Attention {
 public:
  at::Tensor Forward(const at::Tensor& query, const at::Tensor& /*key_value*/,
                     const at::Tensor& /*key_bias*/, nn::Step& /*step*/) const override {
    return query;
  }
};

using Sum = nn::Linear::Sum;

// Sums a contracting layer over the ranks. The first alone adds the bias and the residual, unless
// that is the begun sum, of which each has its own term.
template <typename Layer>
class Summed : public Layer {
 public:
  Summed(std::unique_ptr<Layer> slice, comm::Communicator& slices, const char* kind, Sum sum)
      : slice_(std::move(slice)), slices_(slices), kind_(kind), sum_(sum) {}

  at::Tensor Forward(const nn::Activations& x, nn::Step& step,
                     const nn::Epilogue& epilogue) const override {
    const bool adds_residual = slices_.rank() == 0 || sum_ == Sum::kEnds;
    at::Tensor y =
        slice_->Forward(x, step, adds_residual ? epilogue : nn::Epilogue{.gate = epilogue.gate});
    if (sum_ != Sum::kBegins) slices_.AllReduce(y, kind_);
    return y;
  }

 protected:
  const Layer& slice() const { return *slice_; }

 private:
  std::unique_ptr<Layer> slice_;
  comm::Communicator& slices_;
  const char* kind_;
  Sum sum_;
};

class SummedLinear final : public Summed<nn::Linear> {
 public:
  using Summed::Summed;

  nn::Precision InputPrecision(const nn::Step& step) const override {
    return slice().InputPrecision(step);
  }
};

class SummedConv final : public Summed<nn::Conv> {
 public:
  using Summed::Summed;

  nn::Precision input_precision() const override { return slice().input_precision(); }
};

// Has some of the heads, and learns the mean square of all from one small sum.
class SlicedRmsNorm final : public nn::RmsNorm {
 public:
  // `weight` has this rank's channels, of which `first` is the first.
  SlicedRmsNorm(at::Tensor weight, int64_t first, const Spec& spec, comm::Communicator& slices)
      : weight_(std::move(weight)), first_(first), spec_(spec), slices_(slices) {}

  void Normalise(const at::Tensor& x, const Fused& fused) const override {
    const at::Tensor sections = x.unflatten(-1, weight_.sizes());
    const at::Tensor squares =
        at::linalg_vector_norm(sections, 2, -1, /*keepdim=*/true, at::kFloat).square();
    slices_.AllReduce(squares, "rms_norm");
    at::Tensor y = sections * (squares / spec_.channels + spec_.epsilon).rsqrt() * weight_;
    if (fused.rope.defined() && y.numel() > 0)
      y = kernels::Rotate(y, fused.rope.narrow(-1, first_ / 2, y.size(-1) / 2).unsqueeze(-2));
    sections.copy_(y);
  }

 private:
  at::Tensor weight_;
  int64_t first_;
  Spec spec_;
  comm::Communicator& slices_;
};

// make(spec, selection, whole size) builds the one-device layer on the selected weights.
template <typename Layer, typename Make>
std::unique_ptr<Layer> MakeSlice(typename Layer::Spec spec, int64_t out_sections,
                                 comm::Communicator& slices, const char* kind, Sum sum,
                                 const Make& make) {
  const Share share(spec.units, slices.rank(), slices.size());
  const bool expands = spec.role == Role::kExpanding;
  int64_t& cut = expands ? spec.out : spec.in;
  const int64_t whole = std::exchange(cut, cut / spec.units * share.count);
  if (!expands) spec.bias = spec.bias && slices.rank() == 0;

  std::unique_ptr<Layer> slice = std::make_unique<Absent<Layer>>(spec.out);
  if (share.count > 0) {
    slice = make(
        spec, Select(expands ? 0 : 1, whole, expands ? out_sections : 1, spec.units, share), whole);
  }
  if (expands) return slice;
  using Whole = std::conditional_t<std::is_same_v<Layer, nn::Conv>, SummedConv, SummedLinear>;
  return std::make_unique<Whole>(std::move(slice), slices, kind, sum);
}

bool IsSliced(Role role) { return role == Role::kExpanding || role == Role::kContracting; }

}  // namespace

std::unique_ptr<nn::Linear> TensorLayerFactory::MakeFusedLinear(
    const std::vector<nn::Weights>& sections, const nn::Linear::Spec& spec) const {
  if (!IsSliced(spec.role) || (spec.in_attention && !SplitsAttention()))
    return inner().MakeFusedLinear(sections, spec);
  // GEGLU's values and their gates must stay together.
  const int64_t halves = spec.activation == nn::Activation::kGeglu ? 2 : 1;
  // A pair has one of attention's projections.
  const Sum sum = SplitsAttention() ? spec.sum : Sum::kWhole;
  return MakeSlice<nn::Linear>(
      spec, halves, slices_, "linear", sum,
      [&](const nn::Linear::Spec& slice, const weights::Selection& selection, int64_t whole) {
        std::vector<nn::Weights> sliced = sections;
        for (nn::Weights& section : sliced) section = section.Sliced(whole, selection);
        return inner().MakeFusedLinear(sliced, slice);
      });
}

std::unique_ptr<nn::Conv> TensorLayerFactory::MakeConv(const nn::Weights& weights,
                                                       const nn::Conv::Spec& spec) const {
  if (!IsSliced(spec.role)) return inner().MakeConv(weights, spec);
  return MakeSlice<nn::Conv>(
      spec, /*out_sections=*/1, slices_, "conv", Sum::kWhole,
      [&](const nn::Conv::Spec& slice, const weights::Selection& selection, int64_t whole) {
        return inner().MakeConv(weights.Sliced(whole, selection), slice);
      });
}

std::unique_ptr<nn::GroupNorm> TensorLayerFactory::MakeGroupNorm(
    const nn::Weights& weights, const nn::GroupNorm::Spec& spec) const {
  if (spec.role != Role::kInner) return inner().MakeGroupNorm(weights, spec);
  const Share share = OwnShare(spec.groups);
  if (share.count == 0) return std::make_unique<AbsentGroupNorm>();
  return inner().MakeGroupNorm(
      weights.Sliced(spec.channels, Select(0, spec.channels, 1, spec.groups, share)),
      {spec.channels / spec.groups * share.count, share.count, spec.epsilon});
}

std::unique_ptr<nn::Attention> TensorLayerFactory::MakeAttention(
    const nn::Attention::Spec& spec) const {
  if (!SplitsAttention()) return inner().MakeAttention(spec);
  const int64_t heads = OwnShare(spec.heads).count;
  if (heads == 0) return std::make_unique<AbsentAttention>();
  return inner().MakeAttention({heads, spec.head_size, spec.keys});
}

std::unique_ptr<nn::RmsNorm> TensorLayerFactory::MakeRmsNorm(
    const std::vector<nn::Weights>& sections, const nn::RmsNorm::Spec& spec) const {
  if (!SplitsAttention()) return inner().MakeRmsNorm(sections, spec);
  const weights::Selection own = Select(0, spec.channels, 1, spec.heads, OwnShare(spec.heads));
  std::vector<nn::Weights> sliced = sections;
  for (nn::Weights& section : sliced) section = section.Sliced(spec.channels, own);
  return std::make_unique<SlicedRmsNorm>(ReadRmsNorm(sliced, own.runs[0].count), own.runs[0].first,
                                         spec, slices_);
}

}  // namespace tessera::parallel
