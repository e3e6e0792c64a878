// The layers that models are written in. Images are [batch, height, width, channels]. What a
// kernel may fuse with a layer is an argument of it; a tensor that is left out is undefined.
#pragma once

#include <cstdint>

#include <ATen/ATen.h>

#include "common/topology/model_shape.h"
#include "worker/kernels/methods.h"
#include "worker/kernels/ops.h"
#include "worker/nn/step.h"

namespace tessera::nn {

using kernels::Activation;
using kernels::Precision;

// What a product reads. It is in fp8 only if the product has asked for that.
using Activations = kernels::ScaledTensor;

struct Epilogue {
  at::Tensor residual;  // Added last.
  at::Tensor gate;      // [batch, out], for a Linear only. Multiplies before that.
  // For an expanding Linear only: where to write the result, a run of a longer buffer's tokens.
  at::Tensor out;
};

class Linear {
 public:
  // Two contracting layers may each read some of one layer's inputs, if the second takes the
  // first's result as its residual and nothing else reads that. Ranks then sum only once.
  enum class Sum : uint8_t { kWhole, kBegins, kEnds };

  struct Spec {
    int64_t in = 0;
    int64_t out = 0;
    bool bias = true;
    Activation activation = Activation::kNone;
    Role role = Role::kPlain;
    int64_t units = 1;          // Into how many equal parts the role's channels may be cut.
    bool per_pixel = true;      // False for a layer of the timestep or the text.
    bool in_attention = false;  // One of its projections, which a mode may treat apart.
    Tokens tokens = Tokens::kImage;
    Sum sum = Sum::kWhole;
  };

  virtual ~Linear() = default;
  // x: [batch, ..., in].
  virtual at::Tensor Forward(const Activations& x, Step& step, const Epilogue& epilogue) const = 0;
  at::Tensor Forward(const Activations& x, Step& step) const { return Forward(x, step, {}); }
  // For a result that only another product reads. `precision` is that one's InputPrecision.
  virtual Activations ForwardHidden(const Activations& x, Step& step,
                                    Precision /*precision*/) const {
    return Forward(x, step);
  }

  // What a norm before it had best return. It takes kSame too.
  virtual Precision InputPrecision(const Step& /*step*/) const { return Precision::kSame; }
  // Null unless the layer is this method and nothing more, so that it may be joined with others.
  virtual const kernels::LinearMethod* BareMethod(const Step& /*step*/) const { return nullptr; }
};

class Conv {
 public:
  struct Padding {
    int64_t top = 1;
    int64_t bottom = 1;
    int64_t left = 1;
    int64_t right = 1;

    bool operator==(const Padding&) const = default;
  };
  enum class Input : uint8_t {
    kAny,
    kNormalised,  // By a GroupNorm, which is told input_precision().
    kUpsampled,   // By ForwardUpsampled.
  };
  struct Spec {
    int64_t in = 0;
    int64_t out = 0;
    int64_t kernel = 3;
    int64_t stride = 1;
    Padding padding;
    bool bias = true;
    Role role = Role::kPlain;
    int64_t units = 1;  // As for Linear.
    // For a filter that is stored with a dimension of time, its frames. `in` is then their channels
    // side by side, the earliest first.
    int64_t depth = 0;
    Input input = Input::kAny;
  };

  virtual ~Conv() = default;
  virtual at::Tensor Forward(const Activations& x, Step& step, const Epilogue& epilogue) const = 0;
  at::Tensor Forward(const Activations& x, Step& step) const { return Forward(x, step, {}); }
  // Of x after kernels::UpsampleNearest.
  virtual at::Tensor ForwardUpsampled(const at::Tensor& x, Extent target, Step& step) const {
    return Forward(kernels::UpsampleNearest(x, target.height, target.width), step);
  }
  // What x must be.
  virtual Precision input_precision() const { return Precision::kSame; }
};

class GroupNorm {
 public:
  struct Spec {
    int64_t channels = 0;
    int64_t groups = 0;
    double epsilon = 0;
    Role role = Role::kPlain;
  };
  using Fused = kernels::GroupNormFusion;

  virtual ~GroupNorm() = default;
  virtual Activations Forward(const at::Tensor& x, Step& step, const Fused& fused) const = 0;
  // Of the channels of x and the skip together.
  virtual kernels::JoinedNorm ForwardJoined(const at::Tensor& x, const at::Tensor& skip, Step& step,
                                            const Fused& fused) const {
    const at::Tensor joined = at::cat({x, skip}, -1);
    return {joined, Forward(joined, step, fused)};
  }
};

class LayerNorm {
 public:
  struct Spec {
    int64_t channels = 0;
    double epsilon = 1e-5;
  };

  virtual ~LayerNorm() = default;
  virtual Activations Forward(const at::Tensor& x, Precision precision) const = 0;
  at::Tensor Forward(const at::Tensor& x) const { return Forward(x, Precision::kSame).values; }
};

// Normalises each of several sections that lie side by side, such as Q and K, over all its heads.
class RmsNorm {
 public:
  struct Spec {
    int64_t channels = 0;  // Of each section.
    double epsilon = 0;
    int64_t heads = 1;
    bool per_pixel = true;
  };
  struct Fused {
    at::Tensor rope;  // For every section and all heads: see kernels::Rotate. Applied last.
  };

  virtual ~RmsNorm() = default;
  // In place. x: [batch, ..., sections * channels], perhaps a slice of wider channels.
  virtual void Normalise(const at::Tensor& x, const Fused& fused) const = 0;
};

// Scaled dot-product attention, between a model's own projections.
class Attention {
 public:
  enum class Keys : uint8_t {
    kOwnPixels,      // Self-attention over an image.
    kTextAndImage,   // Joint self-attention over both streams.
    kEarlierTokens,  // Causal self-attention over text.
    kContext,        // Keys that every rank has whole: cross-attention.
  };
  struct Spec {
    int64_t heads = 0;
    int64_t head_size = 0;
    Keys keys = Keys::kOwnPixels;
  };

  virtual ~Attention() = default;
  // query: [batch, ..., channels]; key_value: [batch, ..., 2 * channels], keys first.
  // key_bias: [batch, keys], far below zero for padding; or undefined.
  virtual at::Tensor Forward(const at::Tensor& query, const at::Tensor& key_value,
                             const at::Tensor& key_bias, Step& step) const = 0;
};

}  // namespace tessera::nn
