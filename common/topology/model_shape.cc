#include "common/topology/model_shape.h"

#include <set>

namespace tessera {

int64_t LayerShape::parameters() const {
  switch (kind) {
    case Kind::kLinear:
    case Kind::kConv:
      return in * out * kernel * kernel + (bias ? out : 0);
    case Kind::kGroupNorm:
    case Kind::kLayerNorm:
      return 2 * out;
    case Kind::kRmsNorm:
    case Kind::kTable:
      return out;
    default:
      return 0;
  }
}

LayerShape LayerShape::Sliced(int rank, int ranks) const {
  const int64_t own_units = Share(units, rank, ranks).count;
  LayerShape slice = *this;
  if (role == Role::kExpanding || role == Role::kInner) slice.out = out / units * own_units;
  if (role == Role::kContracting || role == Role::kInner) slice.in = in / units * own_units;
  if (role == Role::kContracting) slice.bias = bias && rank == 0;
  return slice;
}

bool LayerShape::TakesFp8() const {
  constexpr int64_t kMultiple = 16;
  return kind == Kind::kLinear && per_pixel && (role != Role::kPlain || in_attention) && in > 0 &&
         in % kMultiple == 0 && out % kMultiple == 0;
}

int64_t SegmentShape::parameters(int tensor_rank, int tensor_ranks) const {
  int64_t sum = 0;
  for (const LayerShape& layer : layers)
    sum += layer.Sliced(tensor_rank, tensor_ranks).parameters();
  return sum;
}

int NetworkShape::deepest_level() const {
  int level = input.level;
  for (const SegmentShape& segment : segments) level = std::max(level, segment.output.level);
  return level;
}

SegmentRange NetworkShape::DeepSegments() const {
  SegmentRange deep;
  for (int i = 0; i < output_id(); ++i) {
    if (value(i).level == input.level) continue;
    if (deep.end == 0) deep.begin = i - 1;
    deep.end = i + 1;
  }
  return deep;
}

int64_t NetworkShape::parameters() const {
  int64_t sum = time_embedder_parameters + first_stage_parameters;
  for (const SegmentShape& segment : segments) sum += segment.parameters();
  return sum;
}

NetworkShape NetworkShape::InTensorScope(TensorScope scope) const {
  NetworkShape scoped = *this;
  for (SegmentShape& segment : scoped.segments) {
    for (LayerShape& layer : segment.layers) {
      if (layer.in_attention && scope == TensorScope::kFeedForward) layer.role = Role::kPlain;
    }
  }
  return scoped;
}

std::vector<ValueId> NetworkShape::InputsOf(SegmentRange range) const {
  std::set<ValueId> inputs = {range.begin};
  for (int i = range.begin; i < range.end; ++i) {
    const ValueId skip = segments[i].skip;
    if (skip != kNoValue && !range.Makes(skip)) inputs.insert(skip);
  }
  return {inputs.begin(), inputs.end()};
}

std::vector<ValueId> NetworkShape::OutputsOf(SegmentRange range) const {
  if (!taps.empty()) return taps;
  std::vector<ValueId> outputs = InputsOf({range.end, output_id()});
  std::erase_if(outputs, [&](ValueId value) { return !range.Makes(value); });
  return outputs;
}

Extent DenoiserExtent(Extent image, int64_t frames, const ValueShape& latent) {
  const Extent frame = image.AtLevel(latent.level);
  if (latent.time_level == 0) return frame;
  return {FramesAtLevel(frames, latent.time_level) * frame.pixels(), 1};
}

}  // namespace tessera
