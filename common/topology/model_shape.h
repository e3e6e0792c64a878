// A model's shapes without its tensors: what is needed to split it and to predict what that costs.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/base/extent.h"

namespace tessera {

// What a layer does for its model, which tells a parallel mode how it may be split.
enum class Role : uint8_t {
  kPlain,
  kInput,        // Reads the network's input, which every rank holds whole.
  kExpanding,    // Its output channels are treated apart, up to the next contracting layer...
  kInner,        // ...by layers like this, such as attention heads or norm groups...
  kContracting,  // ...which sums over them.
};

// A rank's run of `units` things that cannot be cut. Shares may differ by one, and may be empty;
// the first rank's never is.
struct Share {
  Share(int64_t units, int rank, int ranks)
      : first(units / ranks * rank + std::min<int64_t>(rank, units % ranks)),
        count(units / ranks + (rank < units % ranks ? 1 : 0)) {}

  int64_t first;
  int64_t count;
};

// Whose tokens a value holds, or a layer works on. In a joint transformer the text is a stream of
// its own, and the rank that has band r of n has Share(text tokens, r, n) of it.
enum class Tokens : uint8_t {
  kImage,
  kText,
  kTextAndImage,  // One column, the text first.
};

// What a rank holds of a row.
struct Part {
  Extent image;  // At level 0.
  int64_t text_tokens = 0;

  Extent Of(Tokens tokens, int level) const {
    if (tokens == Tokens::kImage) return image.AtLevel(level);
    return {text_tokens + (tokens == Tokens::kText ? 0 : image.pixels()), 1};
  }
};

struct LayerShape {
  enum class Kind : uint8_t {
    kLinear,
    kConv,
    kGroupNorm,
    kLayerNorm,
    kRmsNorm,  // Of `out / in` sections side by side.
    kTable,
    kSelfAttention,
    kCrossAttention,
  };

  Kind kind = Kind::kLinear;
  Role role = Role::kPlain;
  int64_t in = 0;
  int64_t out = 0;
  int64_t units = 1;  // How finely the role's channels may be cut. A group norm's groups.
  bool bias = false;
  bool per_pixel = true;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t top_padding = 0;
  bool in_attention = false;
  Tokens tokens = Tokens::kImage;  // If it is per pixel.

  int64_t parameters() const;
  // What is left of the layer on one rank of a tensor split.
  LayerShape Sliced(int rank, int ranks) const;
  // Whether it is one of a transformer block's products, in sizes that GPUs can do in fp8.
  bool TakesFp8() const;
};

// Of one row's tensor, without the batch's dimension.
struct TensorShape {
  std::vector<int64_t> sizes;
  bool is_fp32 = false;  // Or else in the network's dtype.

  bool operator==(const TensorShape&) const = default;
};

// What a row is conditioned on, by names that its family chooses.
using ConditioningShapes = std::map<std::string, TensorShape>;

// The name of the encoded prompt, [tokens, channels], in a network that attends to one.
inline constexpr char kTextConditioning[] = "text";
// 0 without one.
int64_t TextTokensOf(const ConditioningShapes& conditioning);

// The activations between segments are numbered in the order that they are made. Value 0 is the
// network's input.
using ValueId = int;

// [batch, height, width, channels].
struct ValueShape {
  int64_t channels = 0;
  int level = 0;       // See Extent::AtLevel.
  int time_level = 0;  // See FramesAtLevel.
  Tokens tokens = Tokens::kImage;

  Extent ExtentIn(const Part& part) const { return part.Of(tokens, level); }

  bool operator==(const ValueShape&) const = default;
};

struct SegmentShape {
  std::string name;  // The scope of its weights in the checkpoint.
  // The image's stream is the first of each.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<LayerShape> layers;  // Filled in by nn::Measure.

  int64_t parameters() const;
};

// The segments [begin, end) of a network.
struct SegmentRange {
  int begin = 0;
  int end = 0;

  bool Holds(int segment) const { return begin <= segment && segment < end; }
};

// Where another network's residual may be added to a value, as one segment reads it.
struct ResidualSite {
  int segment = 0;
  int input = 0;  // Among the segment's.
};

struct NetworkShape {
  ValueShape input;
  std::vector<ValueShape> made;  // Values 1, 2, ...
  std::vector<SegmentShape> segments;

  // With the usual shapes. A row's may have other numbers of tokens.
  ConditioningShapes conditioning;
  int64_t embedder_parameters = 0;  // Filled in by nn::Measure.
  // What the first stage holds and computes with beside its segments, such as a token embedding.
  int64_t first_stage_parameters = 0;

  // If it is not 0, the network reads an image's latents as a column of tokens, each a square of
  // this side: see DenoiserExtent.
  int patch_size = 0;
  int64_t token_multiple = 1;
  // A transformer's repeated blocks. The first input and output of the first, and the only output
  // of them all, have one shape.
  SegmentRange blocks;

  // A network that steers another has residuals in place of an output, one for each of the other's
  // sites, and is never cut into stages.
  std::vector<ResidualSite> residual_sites;
  std::vector<ValueId> residuals;

  int size() const { return static_cast<int>(segments.size()); }
  SegmentRange all() const { return {0, size()}; }

  const ValueShape& value(ValueId id) const { return id == 0 ? input : made[id - 1]; }
  ValueId ValueAt(ResidualSite site) const { return segments[site.segment].inputs[site.input]; }
  // The image's stream: into a segment, out of it, and out of the last one.
  const ValueShape& input_of(int segment) const { return value(segments[segment].inputs[0]); }
  const ValueShape& output_of(int segment) const { return value(segments[segment].outputs[0]); }
  ValueId output_id() const { return segments.empty() ? 0 : segments.back().outputs[0]; }
  const ValueShape& output() const { return value(output_id()); }

  // Both are 0 for a network that reads no text.
  int64_t text_tokens() const;
  int64_t text_channels() const;

  int deepest_level() const;
  // From the first segment that leaves the input's level to the last that returns to it. Empty if
  // there is one level.
  SegmentRange DeepSegments() const;
  int64_t parameters() const;

  bool Makes(SegmentRange range, ValueId id) const {
    return segments[range.begin].outputs.front() <= id &&
           id <= segments[range.end - 1].outputs.back();
  }
  // For each value, the last segment that reads it: size() for the network's results, and its own
  // maker for one that is never read.
  std::vector<int> LastReaders() const;
  // The values that a range reads but does not make, in rising order.
  std::vector<ValueId> InputsOf(SegmentRange range) const;
  // The values that a range makes for later segments or as the network's results, in rising order.
  std::vector<ValueId> OutputsOf(SegmentRange range) const;
};

// What a denoiser sees of an image or a video whose latents are `latent`. A transformer sees one
// column of tokens, so that its bands are runs of the sequence: a video's frame after frame, or an
// image's, then those of any reference images, then padding.
Extent DenoiserExtent(const NetworkShape& denoiser, Extent image, int64_t frames,
                      const ValueShape& latent, int64_t reference_pixels = 0);

// What `tessera-worker --describe` prints.
struct ModelShape {
  NetworkShape denoiser;
  NetworkShape decoder;
  int64_t text_parameters = 0;
  int64_t offloadable_parameters = 0;  // Those that keeping the text encoders on the host saves.
  int64_t control_parameters = 0;
  int64_t encoder_parameters = 0;
  int64_t size_multiple = 1;
  Extent default_size;
  int64_t default_frames = 1;
  int default_steps = 0;
  int branches = 1;                       // At its default guidance.
  std::vector<int64_t> gpu_memory_bytes;  // Of each GPU that the worker can see.

  bool makes_videos() const { return decoder.input.time_level > 0; }
};

}  // namespace tessera
