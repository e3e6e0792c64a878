#include "worker/training/layers/trained_stage.h"

#include <memory>
#include <utility>

namespace tessera::training {
namespace {

struct BatchText final : nn::ModeState {
  at::Tensor context;
};

// Does a segment's work on the text as part of its forward pass. Done ahead for all segments, as in
// serving, it would come last in the backward pass, and every gradient would wait for it.
class TrainedSegment final : public nn::Segment {
 public:
  // `recomputer` is null if the segment is not to be recomputed.
  TrainedSegment(std::unique_ptr<nn::Segment> plain, Operations* recomputer, Tensors parameters)
      : plain_(std::move(plain)), recomputer_(recomputer), parameters_(std::move(parameters)) {}

  at::Tensor Forward(const at::Tensor& x, const at::Tensor& skip, nn::Step& step) const override {
    const auto run = [this, extent = step.extent, level = step.level,
                      context =
                          dynamic_cast<BatchText&>(*step.mode).context](const Tensors& inputs) {
      nn::Step own = {.extent = extent, .time = inputs[2], .level = level};
      if (context.defined()) own.memory = plain_->Precompute(context, own);
      return plain_->Forward(inputs[0], inputs[1], own);
    };
    const Tensors inputs = {x, skip, step.time};
    return recomputer_ == nullptr ? run(inputs) : recomputer_->Recompute(run, inputs, parameters_);
  }

 private:
  std::unique_ptr<nn::Segment> plain_;
  Operations* recomputer_;
  Tensors parameters_;
};

}  // namespace

TrainedStage::TrainedStage(nn::Network network, SegmentRange range, const nn::Weights& weights,
                           const Options& options, Operations& operations, Parameters& parameters) {
  for (nn::Builder<nn::Segment>& builder : network.builders) {
    builder = [&, build = builder](const nn::LayerFactory& factory, const nn::Weights& scope) {
      const size_t first = parameters.size();
      std::unique_ptr<nn::Segment> plain = build(factory, scope);
      Tensors own;
      for (size_t i = first; i < parameters.size(); ++i) own.push_back(parameters[i].value);
      return std::make_unique<TrainedSegment>(
          std::move(plain), options.recompute ? &operations : nullptr, std::move(own));
    };
  }
  stage_.emplace(network, range, TrainedLayerFactory(operations, options.lora, parameters),
                 weights);
}

at::Tensor TrainedStage::Forward(const at::Tensor& x, const at::Tensor& timesteps,
                                 const nn::Conditioning& conditioning) {
  BatchText text;
  text.context = conditioning.context;
  nn::Step step = {.extent = {x.size(1), x.size(2)}, .mode = &text};
  const at::Tensor memory = timesteps.defined() ? stage_->Precompute(conditioning) : at::Tensor();
  return stage_->Forward({x}, timesteps, memory, step)[0];
}

}  // namespace tessera::training
