// A model's shapes without its tensors: what is needed to split it and to predict what that costs.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "common/base/choices.h"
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

  int64_t parameters() const;
  // What is left of the layer on one rank of a tensor split.
  LayerShape Sliced(int rank, int ranks) const;
  // Whether it is one of a transformer block's products, in sizes that GPUs can do in fp8.
  bool TakesFp8() const;
};

// Activations are numbered: value 0 is the network's input, and value i + 1 is segment i's output.
using ValueId = int;
inline constexpr ValueId kNoValue = -1;

struct ValueShape {
  int64_t channels = 0;
  int level = 0;       // See Extent::AtLevel.
  int time_level = 0;  // See FramesAtLevel.

  bool operator==(const ValueShape&) const = default;
};

// Segment i reads value i and, optionally, one earlier value.
struct SegmentShape {
  std::string name;  // The scope of its weights in the checkpoint.
  ValueShape output;
  ValueId skip = kNoValue;
  std::vector<LayerShape> layers;  // Filled in by nn::Measure.

  int64_t parameters(int tensor_rank = 0, int tensor_ranks = 1) const;
};

// The segments [begin, end) of a network.
struct SegmentRange {
  int begin = 0;
  int end = 0;

  bool Holds(int segment) const { return begin <= segment && segment < end; }
  bool Makes(ValueId value) const { return begin < value && value <= end; }
};

// Where something may be added to a value as one segment reads it.
struct Inlet {
  int segment = 0;
  bool is_skip = false;  // Or else its input.
};

struct NetworkShape {
  ValueShape input;
  std::vector<SegmentShape> segments;

  // For a conditioned network only.
  int64_t context_tokens = 0;
  int64_t context_channels = 0;
  int64_t vector_size = 0;
  int64_t time_embedder_parameters = 0;  // Filled in by nn::Measure.

  // What the first stage holds and computes with beside its segments, such as a token embedding.
  int64_t first_stage_parameters = 0;

  // A network that steers another has taps in place of an output, one for each of the other's
  // inlets, and is never cut into stages.
  std::vector<Inlet> inlets;
  std::vector<ValueId> taps;

  ValueId ValueAt(Inlet inlet) const {
    return inlet.is_skip ? segments[inlet.segment].skip : inlet.segment;
  }
  ValueId output_id() const { return static_cast<ValueId>(segments.size()); }
  const ValueShape& value(ValueId id) const { return id == 0 ? input : segments[id - 1].output; }
  const ValueShape& output() const { return value(output_id()); }
  int deepest_level() const;
  // From the first segment that leaves the input's level to the last that returns to it. In a UNet
  // later segments read only the last one's output. Empty if there is one level.
  SegmentRange DeepSegments() const;
  int64_t parameters() const;

  // A copy in which the layers outside `scope` have no role, and so stay whole.
  NetworkShape InTensorScope(TensorScope scope) const;

  // The values that a range reads but does not make, in rising order.
  std::vector<ValueId> InputsOf(SegmentRange range) const;
  // The values that a range makes for later segments or as the network's output, in rising order.
  std::vector<ValueId> OutputsOf(SegmentRange range) const;
};

// What a denoiser sees of an image or a video whose latents are `latent`. A video's latents are one
// column of tokens, frame after frame, so that its bands are runs of the sequence.
Extent DenoiserExtent(Extent image, int64_t frames, const ValueShape& latent);

// What `tessera-worker --describe` prints.
struct ModelShape {
  NetworkShape denoiser;
  NetworkShape decoder;
  int64_t text_parameters = 0;
  int64_t control_parameters = 0;
  int64_t encoder_parameters = 0;
  int64_t size_multiple = 1;
  Extent default_size;
  int64_t default_frames = 1;
  int default_steps = 0;
  std::vector<int64_t> gpu_memory_bytes;  // Of each GPU that the worker can see.

  bool makes_videos() const { return decoder.input.time_level > 0; }
};

}  // namespace tessera
