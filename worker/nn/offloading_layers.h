#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "worker/nn/layer_factory.h"

namespace tessera::nn {

// Makes linear layers whose weights stay in host memory. They share one buffer on the device, into
// which each copies its own before it runs, so the results are those of `inner`'s layers bit for
// bit. Run them on one stream, and in no CUDA graph. Not for fp8 products or spare copies.
class OffloadingLayerFactory final : public WrappingLayerFactory {
 public:
  using WrappingLayerFactory::WrappingLayerFactory;

  std::unique_ptr<Linear> MakeFusedLinear(const std::vector<Weights>& sections,
                                          const Linear::Spec& spec) const override;

  // The device memory that the layers so far do without: their weights, less the buffer.
  int64_t bytes_saved() const;

 private:
  mutable at::Tensor buffer_;  // Bytes. It grows under the layers, to fit the largest.
  mutable int64_t offloaded_bytes_ = 0;
};

}  // namespace tessera::nn
