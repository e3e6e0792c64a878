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

int64_t SegmentShape::parameters() const {
  int64_t sum = 0;
  for (const LayerShape& layer : layers) sum += layer.parameters();
  return sum;
}

int64_t TextTokensOf(const ConditioningShapes& conditioning) {
  return conditioning.contains(kTextConditioning) ? conditioning.at(kTextConditioning).sizes[0] : 0;
}

int64_t NetworkShape::text_tokens() const { return TextTokensOf(conditioning); }

int64_t NetworkShape::text_channels() const {
  return conditioning.contains(kTextConditioning) ? conditioning.at(kTextConditioning).sizes[1] : 0;
}

int NetworkShape::deepest_level() const {
  int level = input.level;
  for (const ValueShape& value : made) level = std::max(level, value.level);
  return level;
}

SegmentRange NetworkShape::DeepSegments() const {
  SegmentRange deep;
  for (int i = 0; i < size(); ++i) {
    if (input_of(i).level == input.level) continue;
    if (deep.end == 0) deep.begin = i - 1;
    deep.end = i + 1;
  }
  return deep;
}

int64_t NetworkShape::parameters() const {
  int64_t sum = embedder_parameters + first_stage_parameters;
  for (const SegmentShape& segment : segments) sum += segment.parameters();
  return sum;
}

std::vector<int> NetworkShape::LastReaders() const {
  std::vector<int> readers(made.size() + 1);
  for (int i = 0; i < size(); ++i) {
    for (const ValueId id : segments[i].inputs) readers[id] = i;
    for (const ValueId id : segments[i].outputs) readers[id] = i;
  }
  for (const ValueId id : residuals.empty() ? std::vector{output_id()} : residuals)
    readers[id] = size();
  return readers;
}

std::vector<ValueId> NetworkShape::InputsOf(SegmentRange range) const {
  std::set<ValueId> inputs;
  for (int i = range.begin; i < range.end; ++i) {
    for (const ValueId id : segments[i].inputs) {
      if (!Makes(range, id)) inputs.insert(id);
    }
  }
  return {inputs.begin(), inputs.end()};
}

std::vector<ValueId> NetworkShape::OutputsOf(SegmentRange range) const {
  const std::vector<int> readers = LastReaders();
  std::vector<ValueId> outputs;
  for (int i = range.begin; i < range.end; ++i) {
    for (const ValueId id : segments[i].outputs) {
      if (readers[id] >= range.end) outputs.push_back(id);
    }
  }
  return outputs;
}

Extent DenoiserExtent(const NetworkShape& denoiser, Extent image, int64_t frames,
                      const ValueShape& latent, int64_t reference_pixels) {
  const Extent frame = image.AtLevel(latent.level);
  if (const int64_t side = denoiser.patch_size; side > 0) {
    const int64_t tokens =
        (frame.pixels() + (reference_pixels >> 2 * latent.level)) / (side * side);
    const int64_t multiple = denoiser.token_multiple;
    return {(tokens + multiple - 1) / multiple * multiple, 1};
  }
  if (latent.time_level == 0) return frame;
  return {FramesAtLevel(frames, latent.time_level) * frame.pixels(), 1};
}

}  // namespace tessera
