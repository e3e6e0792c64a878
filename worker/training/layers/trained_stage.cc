#include "worker/training/layers/trained_stage.h"

#include <memory>
#include <utility>

namespace tessera::training {
namespace {

struct BatchConditioning final : nn::ModeState {
  nn::Conditioning tensors;
};

// Does a segment's work on the text as part of its forward pass. Done ahead for all segments, as in
// serving, it would come last in the backward pass, and every gradient would wait for it.
class TrainedSegment final : public nn::Segment {
 public:
  // `recomputer` is null if the segment is not to be recomputed.
  TrainedSegment(std::unique_ptr<nn::Segment> plain, Operations* recomputer, Tensors parameters)
      : plain_(std::move(plain)), recomputer_(recomputer), parameters_(std::move(parameters)) {}

  // The embeddings follow the inputs, since gradients flow through them too.
  Tensors Forward(const Tensors& inputs, nn::Step& step) const override {
    Tensors arguments = inputs;
    std::vector<std::string> names;
    for (const auto& [name, embedding] : step.embeddings) {
      names.push_back(name);
      arguments.push_back(embedding);
    }
    const auto run = [this, names, extent = step.extent, level = step.level,
                      conditioning = dynamic_cast<BatchConditioning&>(*step.mode).tensors](
                         const Tensors& given) {
      nn::Step own = {.extent = extent, .level = level};
      const auto embeddings = given.end() - std::ssize(names);
      for (int64_t i = 0; i < std::ssize(names); ++i) own.embeddings[names[i]] = embeddings[i];
      own.precomputed = plain_->Precompute(conditioning, own);
      const Tensors outputs = plain_->Forward({given.begin(), embeddings}, own);
      TORCH_CHECK(outputs.size() == 1, "a segment with several outputs cannot be trained");
      return outputs[0];
    };
    return {recomputer_ == nullptr ? run(arguments)
                                   : recomputer_->Recompute(run, arguments, parameters_)};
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
  BatchConditioning batch;
  batch.tensors = conditioning;
  nn::Step step = {.extent = {x.size(1), x.size(2)}, .mode = &batch};
  return stage_->Forward(stage_->range(), {x}, timesteps, stage_->Precompute(conditioning),
                         step)[0];
}

}  // namespace tessera::training
