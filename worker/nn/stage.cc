#include "worker/nn/stage.h"

#include <algorithm>
#include <utility>

namespace tessera::nn {

Stage::Stage(const Network& network, SegmentRange range, const LayerFactory& factory,
             const Weights& weights)
    : range_(range),
      deep_(network.DeepSegments()),
      inputs_(network.InputsOf(range)),
      outputs_(network.OutputsOf(range)),
      last_reader_(range.end + 1) {
  if (network.build_time_embedder) time_embedder_ = network.build_time_embedder(factory, weights);
  for (int i = range.begin; i < range.end; ++i) {
    const SegmentShape& spec = network.segments[i];
    parts_.push_back({network.builders[i](factory, weights), spec.output, spec.skip});
    last_reader_[i] = i;
    if (spec.skip != kNoValue) last_reader_[spec.skip] = i;
  }
  for (const Inlet inlet : network.inlets) {
    if (range.Holds(inlet.segment)) inlets_.push_back(inlet);
  }
  for (const ValueId output : outputs_) last_reader_[output] = range.end;
  JoinTimeProjections();
}

void Stage::JoinTimeProjections() {
  Tensors weights;
  Tensors biases;
  int64_t outputs = 0;
  for (Part& part : parts_) {
    const Linear* projection = part.segment->time_projection();
    const kernels::LinearMethod* method = projection ? projection->BareMethod({}) : nullptr;
    if (method == nullptr) continue;
    weights.push_back(method->weight().values);
    biases.push_back(method->bias());
    part.projected_time = {outputs, method->bias().size(0)};
    outputs += part.projected_time.count;
  }
  if (outputs > 0) time_projections_.emplace(at::cat(weights), at::cat(biases), Precision::kSame);
}

at::Tensor Stage::Precompute(const Conditioning& conditioning, const Adapter* adapter) {
  if (!time_embedder_) return {};
  Step step = {.adapter = adapter};
  const at::Tensor context = time_embedder_->Project(conditioning.context, step);
  Tensors packed;
  int64_t packed_size = 0;
  memory_shares_.clear();
  const auto pack = [&](const at::Tensor& share) {
    const int64_t size = share.defined() ? share.size(1) : 0;
    memory_shares_.push_back({packed_size, size});
    if (!share.defined()) return;
    // A GPU's attention reads keys where they lie, and faults unless that is a multiple of 16
    // bytes.
    constexpr int64_t kAlignment = 8;
    const int64_t padding = (kAlignment - size % kAlignment) % kAlignment;
    packed.push_back(padding == 0 ? share : at::constant_pad_nd(share, {0, padding}));
    packed_size += size + padding;
  };
  pack(time_embedder_->Precompute(conditioning.vector, step));
  for (const Part& part : parts_) pack(part.segment->Precompute(context, step));
  return at::cat(packed, 1);
}

Tensors Stage::Forward(const Tensors& inputs, const at::Tensor& timesteps, const at::Tensor& memory,
                       Step& step) const {
  Tensors shares(parts_.size() + 1);
  if (time_embedder_) {
    for (size_t i = 0; i < shares.size(); ++i)
      shares[i] = memory.narrow(1, memory_shares_[i].first, memory_shares_[i].count);
    step.time = time_embedder_->Forward(timesteps, shares[0], step);
  }
  const at::Tensor projected_times =
      time_projections_ ? time_projections_->Apply(step.time) : at::Tensor();
  Tensors values(range_.end + 1);
  for (size_t i = 0; i < inputs_.size(); ++i) values[inputs_[i]] = inputs.at(i);
  const bool skips_deep = step.deep.defined();
  if (skips_deep) values.at(deep_.end) = step.deep;

  for (int i = range_.begin; i < range_.end; ++i) {
    if (skips_deep && deep_.Holds(i)) continue;
    if (step.keeps_deep && i == deep_.end) step.deep = values[i];
    const Part& part = parts_[i - range_.begin];
    step.level = part.output.level;
    step.memory = shares[i - range_.begin + 1];
    const auto [first, count] = part.projected_time;
    const bool is_projected = count > 0 && part.segment->time_projection()->BareMethod(step);
    step.projected_time = is_projected ? projected_times.narrow(1, first, count) : at::Tensor();
    at::Tensor x = values[i];
    at::Tensor skip = part.skip == kNoValue ? at::Tensor() : values[part.skip];
    for (size_t added = inputs_.size(); added < inputs.size(); ++added) {
      const Inlet inlet = inlets_.at(added - inputs_.size());
      at::Tensor& read = inlet.is_skip ? skip : x;
      if (inlet.segment == i) read = read + inputs[added];
    }
    values[i + 1] = part.segment->Forward(x, skip, step);
    for (const ValueId read : {i, part.skip}) {
      if (read != kNoValue && last_reader_[read] == i) values[read].reset();
    }
  }

  Tensors outputs;
  for (const ValueId output : outputs_) outputs.push_back(values[output]);
  return outputs;
}

void Stage::Stream(const at::Tensor& input, Extent whole, int64_t piece_values, Step step,
                   const std::function<void(const at::Tensor&)>& take) const {
  struct Piece {
    size_t reader;
    at::Tensor frames;
    bool ends;
  };
  History history;
  History* const only = &history;
  step.histories = {&only, 1};
  // Depth first, so that little waits at any level. The next piece is the last.
  std::vector<Piece> pieces = {{0, input, true}};
  while (!pieces.empty()) {
    const Piece piece = std::move(pieces.back());
    pieces.pop_back();
    if (piece.reader == parts_.size()) {
      take(piece.frames);
      continue;
    }
    const Part& part = parts_[piece.reader];
    step.level = part.output.level;
    history.ends = piece.ends;
    const at::Tensor frames = part.segment->Forward(piece.frames, {}, step);
    const int64_t count = frames.size(0);
    const int64_t most = std::max<int64_t>(
        1, piece_values / (whole.AtLevel(step.level).pixels() * part.output.channels));
    for (int64_t end = count; end > 0; end -= most) {
      pieces.push_back({piece.reader + 1, frames.slice(0, std::max<int64_t>(0, end - most), end),
                        piece.ends && end == count});
    }
  }
}

}  // namespace tessera::nn
