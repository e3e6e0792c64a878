#include "worker/nn/stage.h"

#include <set>

namespace tessera::nn {

std::vector<ValueId> InputsOf(const Network& network, SegmentRange range) {
  std::set<ValueId> inputs = {range.begin};
  for (int i = range.begin; i < range.end; ++i) {
    const ValueId skip = network.segments[i].skip;
    if (skip != kNoValue && !range.Makes(skip)) inputs.insert(skip);
  }
  return {inputs.begin(), inputs.end()};
}

std::vector<ValueId> OutputsOf(const Network& network, SegmentRange range) {
  std::vector<ValueId> outputs = InputsOf(network, {range.end, network.output_id()});
  std::erase_if(outputs, [&](ValueId value) { return !range.Makes(value); });
  return outputs;
}

std::vector<int64_t> CountParameters(const Network& network,
                                     const std::shared_ptr<const weights::Checkpoint>& checkpoint) {
  const LayerFactory factory;
  const Weights weights(checkpoint, at::TensorOptions(at::kMeta));
  // The time embedder counts toward the first segment.
  if (network.build_time_embedder) network.build_time_embedder(factory, weights);
  std::vector<int64_t> counts;
  int64_t counted = 0;
  for (const SegmentSpec& segment : network.segments) {
    segment.build(factory, weights);
    counts.push_back(weights.parameters_read() - counted);
    counted = weights.parameters_read();
  }
  return counts;
}

Stage::Stage(const Network& network, SegmentRange range, const LayerFactory& factory,
             const Weights& weights)
    : range_(range),
      inputs_(InputsOf(network, range)),
      outputs_(OutputsOf(network, range)),
      last_reader_(range.end + 1) {
  if (network.build_time_embedder) time_embedder_ = network.build_time_embedder(factory, weights);
  for (int i = range.begin; i < range.end; ++i) {
    const SegmentSpec& spec = network.segments[i];
    parts_.push_back({spec.build(factory, weights), spec.output.level, spec.skip});
    last_reader_[i] = i;
    if (spec.skip != kNoValue) last_reader_[spec.skip] = i;
  }
  for (const ValueId output : outputs_) last_reader_[output] = range.end;
}

at::Tensor Stage::Remember(const Conditioning& conditioning) {
  Tensors shares = {time_embedder_->Remember(conditioning.vector)};
  memory_sizes_ = {shares[0].size(1)};
  for (const Part& part : parts_) {
    const at::Tensor share = part.segment->Remember(conditioning.context);
    memory_sizes_.push_back(share.defined() ? share.size(1) : 0);
    if (share.defined()) shares.push_back(share);
  }
  return at::cat(shares, 1);
}

Tensors Stage::Forward(const Tensors& inputs, const at::Tensor& timesteps, const at::Tensor& memory,
                       Step& step) const {
  Tensors shares(parts_.size() + 1);
  if (time_embedder_) {
    shares = memory.split_with_sizes(memory_sizes_, 1);
    step.time = time_embedder_->Forward(timesteps, shares[0]);
  }
  Tensors values(range_.end + 1);
  for (size_t i = 0; i < inputs_.size(); ++i) values[inputs_[i]] = inputs.at(i);

  for (int i = range_.begin; i < range_.end; ++i) {
    const Part& part = parts_[i - range_.begin];
    step.level = part.level;
    step.memory = shares[i - range_.begin + 1];
    const at::Tensor skip = part.skip == kNoValue ? at::Tensor() : values[part.skip];
    values[i + 1] = part.segment->Forward(values[i], skip, step);
    for (const ValueId read : {i, part.skip}) {
      if (read != kNoValue && last_reader_[read] == i) values[read].reset();
    }
  }

  Tensors outputs;
  for (const ValueId output : outputs_) outputs.push_back(values[output]);
  return outputs;
}

}  // namespace tessera::nn
