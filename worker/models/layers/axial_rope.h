// Rotary embeddings over several axes, for transformers that read images as columns of tokens.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "worker/nn/network.h"
#include "worker/weights/config.h"

namespace tessera::models {

// The names of a row's TokenGrids among its conditioning, and of the rotations among a step's
// embeddings: complex, [batch, tokens, 1, head_size / 2], for this rank's text and then its image.
inline constexpr char kTokenGrids[] = "grids";
inline constexpr char kJointRope[] = "rope";

// A run of a column's tokens, which lasts until the next one's first. They lie row after row at
// (time, row, column), on the first three axes.
struct TokenGrid {
  int64_t first = 0;
  int64_t columns = 0;  // 0 if they all lie at (time, 0, 0).
  int64_t time = 0;
};

// Room for `most` grids. They are values and not shapes, so that images of any proportions share a
// graph.
TensorShape TokenGridsShape(int64_t most);
at::Tensor TokenGridsTensor(const std::vector<TokenGrid>& grids, int64_t most, at::Device device);

class AxialRope {
 public:
  struct Spec {
    std::vector<int64_t> axes;  // A head's channels for each.
    double theta = 0;
    // Token i of the text lies at first + i * stride on one axis, and at 0 on the others.
    int64_t text_axis = 0;
    int64_t text_first = 0;
    int64_t text_stride = 0;
  };

  // Reads the list at `key`, which must be as long as `usual` and fill a head.
  static std::vector<int64_t> ReadAxes(const weights::Config& config, const std::string& key,
                                       const std::vector<int64_t>& usual, int64_t head_size);

  AxialRope(const Spec& spec, at::Device device);

  // Complex, [1, tokens, 1, head_size / 2].
  at::Tensor OfText(int64_t tokens) const;

  // For an embedder, whose conditioning has the text and kTokenGrids.
  nn::NamedTensors Precompute(const nn::Conditioning& conditioning) const;
  struct Tokens {
    at::Tensor rope;  // See kJointRope.
    at::Tensor grid;  // [batch, image tokens]: the index of each one's.
  };
  Tokens Forward(const nn::NamedTensors& precomputed, const nn::Step& step) const;

 private:
  Spec spec_;
  // [axes, head_size / 2], in fp64 as in diffusers. Each pair of channels turns along one axis.
  at::Tensor frequencies_;
};

}  // namespace tessera::models
