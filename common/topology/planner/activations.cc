#include "common/topology/planner/activations.h"

#include <algorithm>
#include <vector>

#include "common/topology/tiling.h"

namespace tessera::planner {
namespace {

using LayerKind = LayerShape::Kind;

int64_t CountOf(const SegmentShape& segment, LayerKind kind) {
  return std::ranges::count(segment.layers, kind, &LayerShape::kind);
}

// What is left of a layer on the first rank of a tensor split, which has most.
LayerShape SliceOf(const LayerShape& layer, const Pass& pass) {
  const bool stays_whole = layer.in_attention && pass.tensor_scope == TensorScope::kFeedForward;
  return layer.Sliced(0, stays_whole ? 1 : pass.tensor_ranks);
}

int64_t WholePixels(const LayerShape& layer, int level, const Pass& pass) {
  return Part{pass.whole, pass.text_tokens}.Of(layer.tokens, level).pixels();
}

// What a band's self-attention holds for the sake of the other bands.
int64_t ExchangedBytes(const LayerShape& whole, int level, const Pass& pass) {
  if (!pass.in_bands) return 0;
  const int64_t channels = SliceOf(whole, pass).out;
  const int64_t per_channel =
      pass.rows * WholePixels(whole, level, pass) * pass.backend.value_bytes;
  // Every band's keys and values, which a CPU also packs for the transfer.
  if (!pass.trades_heads)
    return per_channel * 2 * channels * (pass.backend.is_cpu && pass.rows > 1 ? 2 : 1);
  // Q, K and V as they leave, and as they come for the rank's own heads.
  const int64_t head_size = whole.out / whole.units;
  return pass.BytesOf({.channels = 3 * channels, .level = level, .tokens = whole.tokens}) +
         per_channel * 3 * head_size * Share(channels / head_size, 0, pass.bands).count;
}

// SegmentBytes in a transformer that reads an image as a column of tokens.
int64_t TokenSegmentBytes(const NetworkShape& network, int index, const Pass& pass) {
  const SegmentShape& segment = network.segments[index];
  const auto attention =
      std::ranges::find(segment.layers, LayerKind::kSelfAttention, &LayerShape::kind);
  if (attention == segment.layers.end()) {
    // A norm or a product, and the result of scaling or choosing from it.
    int64_t outputs = 0;
    for (const ValueId id : segment.outputs) outputs += pass.BytesOf(network.value(id));
    return 2 * std::max(outputs, pass.BytesOf(network.input_of(index)));
  }
  const auto bytes = [&](int64_t channels, Tokens tokens) {
    return pass.BytesOf({.channels = channels, .tokens = tokens});
  };
  const Tokens all = attention->tokens;
  const int64_t width = attention->out;
  const int64_t own = SliceOf(*attention, pass).out;
  int64_t most = bytes(width + 5 * own, all) + ExchangedBytes(*attention, 0, pass);
  // The plain kernels rotate Q and K in fp32.
  const int64_t copies = pass.backend.value_bytes < 4 ? 6 : 2;
  if (!pass.backend.is_fused) most = std::max(most, bytes(width + (3 + 2 * copies) * own, all));
  // Two streams keep the buffer that they share for Q, K and V.
  const int64_t attended = bytes(segment.outputs.size() > 1 ? 4 * own : own, all);
  for (const LayerShape& layer : segment.layers) {
    if (layer.role != Role::kExpanding || layer.in_attention) continue;
    // The residual and the input, and the product before and after activation, or the results.
    const int64_t hidden = SliceOf(layer, pass).out;
    most = std::max(
        most, attended + bytes(2 * width + hidden + std::max(hidden, 2 * width), layer.tokens));
  }
  const int64_t rope = bytes(width / attention->units, all) / pass.backend.value_bytes * 4;
  return most + rope;
}

// The most that segment `index` holds beside what it reads, its output included.
int64_t SegmentBytes(const NetworkShape& network, int index, const Pass& pass) {
  if (network.patch_size > 0) return TokenSegmentBytes(network, index, pass);
  const SegmentShape& segment = network.segments[index];
  const Backend& backend = pass.backend;
  const ValueShape& input = network.input_of(index);
  const ValueShape& output = network.output_of(index);
  const int64_t width = output.channels;
  const bool has_norm = CountOf(segment, LayerKind::kGroupNorm) > 0;
  const bool has_timestep = std::ranges::count(segment.layers, false, &LayerShape::per_pixel) > 0;
  const bool upsamples = input.level > output.level;
  const bool is_narrow = backend.value_bytes < 4;
  const int64_t joined = has_norm && segment.inputs.size() > 1
                             ? input.channels + network.value(segment.inputs[1]).channels
                             : 0;
  const int64_t shortcut = std::max(joined, input.channels) == width ? 0 : width;

  int64_t most = pass.BytesOf(output);
  for (const LayerShape& whole : segment.layers) {
    if (!whole.per_pixel) continue;
    const LayerShape layer = SliceOf(whole, pass);
    int64_t channels = 0;  // For each pixel of the output.
    int64_t beside = 0;    // In bytes.
    if (layer.kind == LayerKind::kGroupNorm) {
      // An inner one reads a convolution's result, and shifts it by any timestep.
      channels = layer.in * (layer.role != Role::kInner ? 1 : has_timestep ? 3 : 2);
    } else if (layer.kind == LayerKind::kConv) {
      const bool pads = pass.in_bands || (layer.stride > 1 && layer.top_padding == 0);
      const int64_t copies = (has_norm || upsamples ? 1 : 0) + (pads ? 1 : 0);
      channels = layer.in * layer.stride * layer.stride * copies + layer.out;
      if (!has_norm && !upsamples) channels += layer.out;  // An activation.
      if (layer.role == Role::kContracting) channels += shortcut;
      if (backend.unfolds) channels += layer.in * layer.kernel * layer.kernel;
      if (backend.is_cpu) beside = 2 * layer.parameters() * backend.value_bytes;  // Reordered.
    } else if (layer.kind == LayerKind::kLinear) {
      // A feed-forward layer's residuals and input, and its product before and after activation.
      const bool expands = layer.role == Role::kExpanding && !layer.in_attention;
      channels = expands ? 3 * width + 2 * layer.out : layer.in + layer.out;
    } else if (layer.kind == LayerKind::kSelfAttention) {
      channels = 2 * width + 5 * layer.out;
      beside = ExchangedBytes(whole, input.level, pass);
    } else if (layer.kind == LayerKind::kRmsNorm && (!backend.is_fused || layer.out < whole.out)) {
      channels = width + 3 * layer.in + layer.out * (is_narrow ? 7 : 3);
    }
    most = std::max(most, pass.BytesOf({joined + channels, output.level}) + beside);
  }
  // Rotary embeddings, which are complex numbers of fp32.
  if (CountOf(segment, LayerKind::kRmsNorm) > 0)
    most += pass.BytesOf(output) / backend.value_bytes * 4;
  return most;
}

}  // namespace

int64_t StageBytes(const NetworkShape& network, SegmentRange range, const Pass& pass) {
  std::vector<int> last_reader = network.LastReaders();
  int64_t held = 0;
  for (const ValueId id : network.InputsOf(range)) {
    held += pass.BytesOf(network.value(id));
    last_reader[id] = range.end;  // The caller has it too.
  }
  int64_t most = 0;
  for (int i = range.begin; i < range.end; ++i) {
    const SegmentShape& segment = network.segments[i];
    most = std::max(most, held + SegmentBytes(network, i, pass));
    for (const ValueId id : segment.outputs) held += pass.BytesOf(network.value(id));
    for (const ValueId read : segment.inputs) {
      if (last_reader[read] != i) continue;
      held -= pass.BytesOf(network.value(read));
      last_reader[read] = -1;
    }
  }
  return most;
}

int64_t TiledBytes(const NetworkShape& network, const Pass& pass, int64_t tile_values) {
  int64_t most = 0;
  for (const auto& [range, rows, margins] : PlanTiles(network, pass.part, tile_values)) {
    const int64_t input = pass.BytesOf(network.value(range.begin));
    if (rows == 0) {
      most = std::max(most, input + SegmentBytes(network, range.begin, pass));
      continue;
    }
    const auto with_margins = [&](int64_t height, int64_t margin) {
      Pass wider = pass;
      wider.part.height = std::min(pass.whole.height, height + 2 * margin);
      return wider;
    };
    const int64_t widened =
        with_margins(pass.part.height, margins.front()).BytesOf(network.value(range.begin));
    if (pass.in_bands) most = std::max(most, 2 * widened);
    for (int i = range.begin; i < range.end; ++i) {
      // A tile's input is cut from the last segment's output, which had a wider margin.
      const Pass tile =
          with_margins(std::min(rows, pass.part.height), margins[std::max(0, i - range.begin - 1)]);
      most = std::max(most, widened + pass.BytesOf(network.value(range.end)) +
                                tile.BytesOf(network.value(i)) + SegmentBytes(network, i, tile));
    }
  }
  return most;
}

int64_t StreamedBytes(const NetworkShape& network, const Pass& pass, int64_t frames,
                      int64_t tile_values, int64_t frame_bytes) {
  constexpr int64_t kDepth = 3;  // A convolution reads so many frames, side by side.
  int64_t history = 0;
  // Outputs whose later tiles wait: every upsampler's, and one other where the video ends.
  int64_t upsampled = 0;
  int64_t flushed = 0;
  int64_t most = 0;
  int64_t count = FramesAtLevel(frames, network.input.time_level);  // In a tile.
  for (int i = 0; i < network.size(); ++i) {
    const SegmentShape& segment = network.segments[i];
    const ValueShape& input = network.value(i);
    const ValueShape& output = network.output_of(i);
    // In channels of one frame of the input.
    int64_t held = count * input.channels;
    int64_t peak = 0;
    const bool is_tiled = count < FramesAtLevel(frames, input.time_level);
    for (const LayerShape& layer : segment.layers) {
      if (layer.kind != LayerKind::kConv) continue;
      const int64_t in = layer.in / kDepth;
      history += pass.BytesOf({(kDepth - 1) * in, input.level});
      held += count * in;
      // The frame that it held back comes out at the end.
      count = std::min(count + 1, FramesAtLevel(frames, input.time_level));
      const int64_t copies = (pass.in_bands ? 2 : 1) + (pass.backend.unfolds ? 9 : 0);
      held += count * layer.out;
      peak = std::max({peak, held + (count + kDepth - 1) * in + count * copies * layer.in,
                       held + count * layer.out});
    }
    // Residuals wait for the frames that are held back.
    if (is_tiled && CountOf(segment, LayerKind::kConv) > 1) history += 2 * pass.BytesOf(output);
    most = std::max(most, upsampled + flushed + pass.BytesOf({peak, input.level}));

    const int doublings = input.time_level - output.time_level;
    const int64_t made = std::min(count << doublings, FramesAtLevel(frames, output.time_level));
    const int64_t frame_values = pass.whole.AtLevel(output.level).pixels() * output.channels;
    count = std::clamp<int64_t>(tile_values / frame_values, 1, made);
    if (i + 1 == network.size()) {
      most =
          std::max(most, upsampled + flushed + made * pass.BytesOf(output) + count * frame_bytes);
    }
    const int64_t waiting = count < made ? made * pass.BytesOf(output) : 0;
    upsampled += doublings * waiting;
    if (doublings == 0) flushed = std::max(flushed, waiting);
  }
  return history + most;
}

int64_t StaleCacheBytes(const NetworkShape& network, SegmentRange range, const Pass& pass) {
  constexpr int64_t kHalos = 4;  // To and from each neighbour.
  int64_t values = 0;
  for (int i = range.begin; i < range.end; ++i) {
    const int level = network.output_of(i).level;
    for (const LayerShape& layer : network.segments[i].layers) {
      if (layer.kind == LayerKind::kSelfAttention)
        values += 2 * layer.out * WholePixels(layer, level, pass);
      if (layer.kind == LayerKind::kConv)
        values += kHalos * layer.in * layer.stride * pass.whole.AtLevel(level).width;
    }
  }
  return pass.rows * values * pass.backend.value_bytes;
}

}  // namespace tessera::planner
