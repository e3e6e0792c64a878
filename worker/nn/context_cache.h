#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "common/topology/model_shape.h"
#include "worker/nn/step.h"

namespace tessera::nn {

// What a stage has precomputed from some rows' conditioning, such as the text's keys and values.
// The tensors of each dtype lie end to end, so that the rows of a batch join in one copy.
class ContextCache {
 public:
  ContextCache() = default;
  // Each tensor is [rows, ...].
  ContextCache(const NamedTensors& of_embedder, const std::map<int, at::Tensor>& by_segment);

  // One for each dtype: [rows, n]. Rows whose conditioning has the same shapes have the same n.
  const Tensors& buffers() const { return buffers_; }
  // The cache of such rows, whose buffers are these.
  ContextCache WithBuffers(Tensors buffers) const;

  // What a pass through these segments reads, as views: for each dtype, the embedder's and theirs.
  ContextCache Only(SegmentRange part) const;

  // These are views.
  NamedTensors OfEmbedder() const;
  at::Tensor OfSegment(int segment) const;  // Undefined if it has precomputed nothing.

 private:
  struct Place {
    size_t buffer = 0;
    int64_t offset = 0;
    std::vector<int64_t> sizes;
  };
  struct Places {
    std::map<std::string, Place> of_embedder;
    std::map<int, Place> by_segment;
  };

  at::Tensor At(const Place& place) const;

  std::shared_ptr<const Places> places_ = std::make_shared<Places>();
  Tensors buffers_;
};

}  // namespace tessera::nn
