#include "worker/models/layers/joint_transformer.h"

#include <array>
#include <limits>

#include <absl/strings/str_cat.h>

#include "worker/models/layers/axial_rope.h"
#include "worker/models/layers/transformer.h"

namespace tessera::models {
namespace {

using JointScopes = JointTransformerSpec::Scopes;
using Sum = nn::Linear::Sum;

// Each [batch, channels].
struct ShiftScaleGate {
  static constexpr int64_t kCount = 3;

  at::Tensor shift;
  at::Tensor scale;
  at::Tensor gate;
};

// One stream's layers in a block.
struct JointStream {
  JointStream(const LayerFactory& factory, const JointScopes& scopes,
              const JointTransformerSpec& spec, Tokens tokens)
      : attention(factory, scopes.attention,
                  {.heads = spec.heads,
                   .head_size = spec.head_size,
                   .bias = spec.bias,
                   .epsilon = spec.epsilon,
                   .tokens = tokens,
                   .sum = tokens == Tokens::kTextAndImage ? Sum::kEnds : Sum::kWhole}),
        feed_forward(factory, scopes.expand, scopes.contract,
                     {.channels = spec.width(),
                      .hidden_channels = spec.hidden_channels,
                      .activation = spec.activation,
                      .bias = spec.bias,
                      .tokens = tokens,
                      .begins_sum = tokens == Tokens::kTextAndImage}),
        epsilon(spec.epsilon) {}

  nn::Activations Normalise(const at::Tensor& x, const ShiftScaleGate& by,
                            nn::Precision precision) const {
    return kernels::ModulatedNorm(
        x, {.epsilon = epsilon, .centred = true, .scale = by.scale, .shift = by.shift}, precision);
  }

  AttentionProjections attention;
  FeedForward feed_forward;
  double epsilon;
};

// Some sets of a shift, a scale and a gate: a block's own, or those that all of its kind share.
class BlockModulation {
 public:
  BlockModulation(const LayerFactory& factory, const std::vector<JointScopes>& streams,
                  int64_t sets_each, int64_t width, const char* shared)
      : shared_(shared), width_(width) {
    std::vector<Weights> sections;
    for (const JointScopes& stream : streams) {
      if (stream.modulation) sections.push_back(*stream.modulation);
    }
    if (sections.empty()) return;
    own_ = factory.MakeFusedLinear(
        sections,
        {.in = width, .out = sets_each * ShiftScaleGate::kCount * width, .per_pixel = false});
  }

  std::vector<ShiftScaleGate> Forward(Step& step) const {
    const nn::Tensors all =
        (own_ ? ModulationOf(*own_, step) : step.embeddings.at(shared_)).split(width_, 1);
    std::vector<ShiftScaleGate> sets;
    for (size_t i = 0; i < all.size(); i += ShiftScaleGate::kCount)
      sets.push_back({all[i], all[i + 1], all[i + 2]});
    return sets;
  }

  const nn::Linear* own() const { return own_.get(); }

 private:
  std::unique_ptr<nn::Linear> own_;
  const char* shared_;
  int64_t width_;
};

// The text's values outgrow fp16, and diffusers keeps them finite in the same way.
at::Tensor Saturated(const at::Tensor& x) {
  if (x.scalar_type() != at::kHalf) return x;
  const float largest = std::numeric_limits<at::Half>::max();
  return x.clamp_(-largest, largest);
}

class JointInput final : public nn::Segment {
 public:
  JointInput(const LayerFactory& factory, const Weights& weights, const JointTransformerSpec& spec)
      : image_(factory.MakeLinear(weights.Scope("x_embedder"),
                                  {spec.token_channels, spec.width(), spec.bias})),
        text_(factory.MakeLinear(weights.Scope("context_embedder"), {.in = spec.text_channels,
                                                                     .out = spec.width(),
                                                                     .bias = spec.bias,
                                                                     .per_pixel = false})) {}

  at::Tensor Precompute(const nn::Conditioning& conditioning, Step& step) const override {
    return text_->Forward(conditioning.at(kTextConditioning).unsqueeze(2), step);
  }

  nn::Tensors Forward(const nn::Tensors& inputs, Step& step) const override {
    return {image_->Forward(step.OwnPart(inputs[0]), step),
            step.OwnText(step.precomputed).contiguous()};
  }

 private:
  std::unique_ptr<nn::Linear> image_, text_;
};

class DoubleStreamBlock final : public nn::Segment {
 public:
  using Spec = JointTransformerSpec;

  DoubleStreamBlock(const LayerFactory& factory, const Weights& weights, const Spec& spec)
      : DoubleStreamBlock(factory, spec,
                          {spec.scopes(weights, Tokens::kImage, spec),
                           spec.scopes(weights, Tokens::kText, spec)}) {}

  const nn::Linear* modulation() const override { return modulation_.own(); }

  // The image, then the text.
  nn::Tensors Forward(const nn::Tensors& inputs, Step& step) const override {
    const std::vector<ShiftScaleGate> by = modulation_.Forward(step);
    const auto run_of = [&](const at::Tensor& joint, size_t stream) {
      return joint.narrow(1, stream == 0 ? step.text.count : 0, inputs[stream].size(1));
    };
    const at::Tensor qkv =
        inputs[0].new_empty({inputs[0].size(0), inputs[0].size(1) + inputs[1].size(1), 1,
                             streams_[0].attention.qkv_channels()});
    for (size_t i = 0; i < streams_.size(); ++i) {
      const AttentionProjections& projections = streams_[i].attention;
      projections.Qkv(streams_[i].Normalise(inputs[i], by[2 * i], projections.InputPrecision(step)),
                      run_of(step.embeddings.at(kJointRope), i), step, run_of(qkv, i));
    }
    const at::Tensor mixed = Attend(*attention_, qkv, step);

    nn::Tensors outputs;
    for (size_t i = 0; i < streams_.size(); ++i) {
      const JointStream& stream = streams_[i];
      const at::Tensor h = stream.attention.Output(run_of(mixed, i), step,
                                                   {.residual = inputs[i], .gate = by[2 * i].gate});
      const ShiftScaleGate& second = by[2 * i + 1];
      outputs.push_back(stream.feed_forward.Forward(
          stream.Normalise(h, second, stream.feed_forward.InputPrecision(step)), step,
          {.residual = h, .gate = second.gate}));
    }
    return {outputs[0], Saturated(outputs[1])};
  }

 private:
  DoubleStreamBlock(const LayerFactory& factory, const Spec& spec,
                    const std::vector<JointScopes>& scopes)
      : modulation_(factory, scopes, /*sets_each=*/2, spec.width(), kDoubleStreamModulation),
        streams_{JointStream(factory, scopes[0], spec, Tokens::kImage),
                 JointStream(factory, scopes[1], spec, Tokens::kText)},
        attention_(factory.MakeAttention(
            {spec.heads, spec.head_size, nn::Attention::Keys::kTextAndImage})) {}

  BlockModulation modulation_;
  std::array<JointStream, 2> streams_;
  std::unique_ptr<nn::Attention> attention_;
};

// Its last layer reads attention's result and the hidden channels side by side. As two products,
// the second adding to the first, it needs no copy of either.
class SingleStreamBlock final : public nn::UnarySegment {
 public:
  using Spec = JointTransformerSpec;

  SingleStreamBlock(const LayerFactory& factory, const Weights& weights, const Spec& spec)
      : SingleStreamBlock(factory, spec, spec.scopes(weights, Tokens::kTextAndImage, spec)) {}

  const nn::Linear* modulation() const override { return modulation_.own(); }

  at::Tensor Apply(const at::Tensor& x, Step& step) const override {
    const ShiftScaleGate by = modulation_.Forward(step)[0];
    const auto& [projections, feed_forward, epsilon] = stream_;
    const nn::Precision wanted = projections.InputPrecision(step);
    const nn::Activations input = stream_.Normalise(
        x, by, wanted == feed_forward.InputPrecision(step) ? wanted : nn::Precision::kSame);
    const at::Tensor mixed =
        Attend(*attention_, projections.Qkv(input, step.embeddings.at(kJointRope), step), step);
    const at::Tensor begun = feed_forward.Forward(input, step, {.residual = x, .gate = by.gate});
    return Saturated(projections.Output(mixed, step, {.residual = begun, .gate = by.gate}));
  }

 private:
  SingleStreamBlock(const LayerFactory& factory, const Spec& spec, const JointScopes& scopes)
      : modulation_(factory, {scopes}, /*sets_each=*/1, spec.width(), kSingleStreamModulation),
        stream_(factory, scopes, spec, Tokens::kTextAndImage),
        attention_(factory.MakeAttention(
            {spec.heads, spec.head_size, nn::Attention::Keys::kTextAndImage})) {}

  BlockModulation modulation_;
  JointStream stream_;
  std::unique_ptr<nn::Attention> attention_;
};

class JoinStreams final : public nn::Segment {
 public:
  nn::Tensors Forward(const nn::Tensors& inputs, Step& /*step*/) const override {
    return {at::cat({inputs[1], inputs[0]}, 1)};
  }
};

class DropText final : public nn::UnarySegment {
 public:
  at::Tensor Apply(const at::Tensor& x, Step& step) const override {
    return x.slice(1, step.text.count).contiguous();
  }
};

class JointOutput final : public nn::UnarySegment {
 public:
  JointOutput(const LayerFactory& factory, const Weights& weights, const JointTransformerSpec& spec)
      : modulation_(factory.MakeLinear(
            weights.Scope("norm_out.linear"),
            {.in = spec.width(), .out = 2 * spec.width(), .bias = spec.bias, .per_pixel = false})),
        linear_(factory.MakeLinear(weights.Scope("proj_out"),
                                   {spec.width(), spec.token_channels, spec.bias})),
        epsilon_(spec.epsilon),
        has_bias_(spec.bias) {}

  // A stage joins only those that have a bias.
  const nn::Linear* modulation() const override { return has_bias_ ? modulation_.get() : nullptr; }

  at::Tensor Apply(const at::Tensor& x, Step& step) const override {
    const nn::Tensors by = ModulationOf(*modulation_, step).chunk(2, 1);
    return linear_->Forward(
        kernels::ModulatedNorm(
            x, {.epsilon = epsilon_, .centred = true, .scale = by[0], .shift = by[1]}),
        step);
  }

 private:
  std::unique_ptr<nn::Linear> modulation_, linear_;
  double epsilon_;
  bool has_bias_;
};

}  // namespace

nn::Network DescribeJointTransformer(const JointTransformerSpec& spec) {
  const ValueShape image = {spec.width()};
  const ValueShape text = {.channels = spec.width(), .tokens = Tokens::kText};
  const ValueShape joint = {.channels = spec.width(), .tokens = Tokens::kTextAndImage};
  nn::Network network;
  network.input = {spec.token_channels};
  network.patch_size = 2;
  std::vector<ValueId> streams =
      network.Add("x_embedder", {0}, {image, text},
                  [spec](const LayerFactory& factory, const Weights& weights) {
                    return std::make_unique<JointInput>(factory, weights, spec);
                  });
  for (int64_t block = 0; block < spec.double_blocks; ++block) {
    streams = network.Add<DoubleStreamBlock>(absl::StrCat("transformer_blocks.", block), spec,
                                             streams, {image, text});
  }
  network.Add("join_streams", streams, {joint},
              [](auto&&...) { return std::make_unique<JoinStreams>(); });
  for (int64_t block = 0; block < spec.single_blocks; ++block)
    network.Add<SingleStreamBlock>(absl::StrCat("single_transformer_blocks.", block), spec, joint);
  network.Add("drop_text", image, [](auto&&...) { return std::make_unique<DropText>(); });
  network.blocks = {1, network.size()};
  network.Add("proj_out", network.input,
              [spec](const LayerFactory& factory, const Weights& weights) {
                return std::make_unique<JointOutput>(factory, weights, spec);
              });
  return network;
}

}  // namespace tessera::models
