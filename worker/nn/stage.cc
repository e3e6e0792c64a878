#include "worker/nn/stage.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "worker/weights/weight_set.h"

namespace tessera::nn {
namespace {

constexpr char kJoinedModulations[] = "joined modulations";

// The outputs of the modulations from after `segment` up to `end`. None are known if its `own` are
// not those that were measured, as when a mode slices them.
int64_t LaterModulations(const Network& network, int segment, int end, int64_t own) {
  const std::vector<int64_t>& measured = network.modulation_outputs;
  if (end > std::ssize(measured) || measured[segment] != own) return 0;
  return std::accumulate(measured.begin() + segment + 1, measured.begin() + end, int64_t{0});
}

}  // namespace

Stage::Stage(const Network& network, SegmentRange range, const LayerFactory& factory,
             const Weights& weights)
    : shape_(static_cast<const NetworkShape&>(network)),
      range_(range),
      last_readers_(network.LastReaders()) {
  if (network.build_embedder) embedder_ = network.build_embedder(factory, weights);
  // Each modulation moves into one matrix as soon as it is read. They are a quarter of FLUX.1, and
  // must not be held twice even while it loads.
  weights::WeightSet* const parking = weights.parking();
  const bool moves = parking == nullptr && !weights.HasMade(kJoinedModulations);
  at::Tensor joined;
  Tensors matrices;
  Tensors biases;
  int64_t outputs = 0;
  for (int i = range.begin; i < range.end; ++i) {
    Built& built = built_.emplace_back(Built{network.builders[i](factory, weights)});
    const kernels::LinearMethod* method = built.segment->BareModulation();
    if (method == nullptr) continue;
    const at::Tensor& weight = method->weight().values;
    const int64_t own = weight.size(0);
    matrices.push_back(weight);
    biases.push_back(method->bias());
    const int64_t first = std::exchange(outputs, outputs + own);
    built.modulation = {first, own};
    if (!moves) continue;
    if (!joined.defined()) joined = weight.new_empty({0, weight.size(1)});
    if (outputs > joined.size(0)) {
      // The earlier layers' views follow the storage.
      joined.resize_({outputs + LaterModulations(network, i, range.end, own), weight.size(1)});
    }
    weight.set_(joined.narrow(0, first, own).copy_(weight));
  }
  if (outputs == 0) return;
  modulations_ = weights.Once(kJoinedModulations, [&] {
    if (parking == nullptr)
      return kernels::LinearMethod(joined.narrow(0, 0, outputs), at::cat(biases), Precision::kSame);
    joined = parking->Join(matrices);
    return kernels::LinearMethod(joined, parking->Join(biases), Precision::kSame);
  });
}

ContextCache Stage::Precompute(const Conditioning& conditioning, const Adapter* adapter) const {
  if (!embedder_) return {};
  Step step = {.adapter = adapter};
  const Conditioning projected = embedder_->Project(conditioning, step);
  const NamedTensors of_embedder = embedder_->Precompute(conditioning, step);
  std::map<int, at::Tensor> by_segment;
  for (int i = range_.begin; i < range_.end; ++i) {
    const at::Tensor own = built_[i - range_.begin].segment->Precompute(projected, step);
    if (own.defined()) by_segment[i] = own;
  }
  return {of_embedder, by_segment};
}

Tensors Stage::Modulations(SegmentRange part, const Step& step) const {
  const std::span<const Built> segments(built_.begin() + part.begin - range_.begin,
                                        part.end - part.begin);
  Tensors runs(segments.size());
  int64_t count = 0;
  int64_t end = 0;
  for (const Built& built : segments) {
    count += built.modulation.count;
    end = std::max(end, built.modulation.first + built.modulation.count);
  }
  if (count == 0) return runs;
  const int64_t begin = end - count;
  const auto make = [&](int64_t first, int64_t columns) {
    return kernels::Linear(step.embeddings.at(kTimeEmbedding),
                           modulations_->weight().values.narrow(0, begin + first, columns),
                           modulations_->bias().narrow(0, begin + first, columns),
                           Activation::kNone, {});
  };
  const at::Tensor all = step.mode != nullptr ? step.mode->ShareOut(count, make) : make(0, count);
  for (size_t i = 0; i < runs.size(); ++i) {
    const auto& [segment, run] = segments[i];
    if (run.count > 0 && segment->modulation()->BareMethod(step))
      runs[i] = all.narrow(1, run.first - begin, run.count);
  }
  return runs;
}

Tensors Stage::Forward(SegmentRange part, const Tensors& inputs, const at::Tensor& timesteps,
                       const ContextCache& context, Step& step) const {
  if (embedder_) step.embeddings = embedder_->Forward(timesteps, context.OfEmbedder(), step);
  const Tensors modulations = Modulations(part, step);

  Tensors values(last_readers_.size());
  size_t given = 0;
  for (const ValueId id : shape_.InputsOf(part)) values[id] = inputs.at(given++);
  std::multimap<int, std::pair<int, at::Tensor>> residuals;  // By segment, each with its input.
  for (const auto [segment, input] : shape_.residual_sites) {
    if (given < inputs.size() && part.Holds(segment))
      residuals.insert({segment, {input, inputs[given++]}});
  }

  for (int i = part.begin; i < part.end; ++i) {
    const SegmentShape& shape = shape_.segments[i];
    step.level = shape_.output_of(i).level;
    step.precomputed = context.OfSegment(i);
    step.modulation = modulations[i - part.begin];

    Tensors read;
    for (const ValueId id : shape.inputs) read.push_back(values[id]);
    for (auto [added, end] = residuals.equal_range(i); added != end; ++added) {
      const auto& [input, residual] = added->second;
      read[input] = read[input] + residual;
    }
    const Tensors made = built_.at(i - range_.begin).segment->Forward(read, step);
    for (size_t output = 0; output < shape.outputs.size(); ++output) {
      const ValueId id = shape.outputs[output];
      if (last_readers_[id] > i) values[id] = made.at(output);
    }
    for (const ValueId id : shape.inputs) {
      if (last_readers_[id] == i) values[id].reset();
    }
  }

  Tensors outputs;
  for (const ValueId id : shape_.OutputsOf(part)) outputs.push_back(values[id]);
  return outputs;
}

void Stage::Stream(const at::Tensor& input, Extent whole, int64_t piece_values, Step step,
                   const std::function<void(const at::Tensor&)>& take) const {
  struct Piece {
    int reader;
    at::Tensor frames;
    bool ends;
  };
  History history;
  History* const only = &history;
  step.histories = {&only, 1};
  // Depth first, so that little waits at any level. The next piece is the last.
  std::vector<Piece> pieces = {{range_.begin, input, true}};
  while (!pieces.empty()) {
    const Piece piece = std::move(pieces.back());
    pieces.pop_back();
    if (piece.reader == range_.end) {
      take(piece.frames);
      continue;
    }
    const ValueShape& output = shape_.output_of(piece.reader);
    step.level = output.level;
    history.ends = piece.ends;
    const at::Tensor frames =
        built_[piece.reader - range_.begin].segment->Forward({piece.frames}, step)[0];
    const int64_t count = frames.size(0);
    const int64_t most =
        std::max<int64_t>(1, piece_values / (whole.AtLevel(step.level).pixels() * output.channels));
    for (int64_t end = count; end > 0; end -= most) {
      pieces.push_back({piece.reader + 1, frames.slice(0, std::max<int64_t>(0, end - most), end),
                        piece.ends && end == count});
    }
  }
}

}  // namespace tessera::nn
