#include "worker/nn/context_cache.h"

#include <algorithm>
#include <utility>

namespace tessera::nn {

ContextCache::ContextCache(const NamedTensors& of_embedder,
                           const std::map<int, at::Tensor>& by_segment) {
  struct Buffer {
    at::ScalarType dtype;
    Tensors parts;
    int64_t size = 0;
  };
  std::vector<Buffer> buffers;
  const auto pack = [&](const at::Tensor& tensor) {
    auto buffer = std::ranges::find(buffers, tensor.scalar_type(), &Buffer::dtype);
    if (buffer == buffers.end()) buffer = buffers.insert(buffer, {tensor.scalar_type()});
    const at::Tensor flat = tensor.flatten(1);
    // A GPU's attention reads keys where they lie, and faults unless that is a multiple of 16
    // bytes.
    constexpr int64_t kAlignment = 8;
    const int64_t padding = (kAlignment - flat.size(1) % kAlignment) % kAlignment;
    buffer->parts.push_back(padding == 0 ? flat : at::constant_pad_nd(flat, {0, padding}));
    return Place{static_cast<size_t>(buffer - buffers.begin()),
                 std::exchange(buffer->size, buffer->size + flat.size(1) + padding),
                 tensor.sizes().slice(1).vec()};
  };
  const auto places = std::make_shared<Places>();
  for (const auto& [name, tensor] : of_embedder) places->of_embedder[name] = pack(tensor);
  for (const auto& [segment, tensor] : by_segment) places->by_segment[segment] = pack(tensor);
  places_ = places;
  for (const Buffer& buffer : buffers) buffers_.push_back(at::cat(buffer.parts, 1));
}

ContextCache ContextCache::WithBuffers(Tensors buffers) const {
  ContextCache other = *this;
  other.buffers_ = std::move(buffers);
  return other;
}

NamedTensors ContextCache::OfEmbedder() const {
  NamedTensors tensors;
  for (const auto& [name, place] : places_->of_embedder) tensors[name] = At(place);
  return tensors;
}

at::Tensor ContextCache::OfSegment(int segment) const {
  const auto place = places_->by_segment.find(segment);
  return place == places_->by_segment.end() ? at::Tensor() : At(place->second);
}

at::Tensor ContextCache::At(const Place& place) const {
  return buffers_.at(place.buffer)
      .narrow(1, place.offset, c10::multiply_integers(place.sizes))
      .unflatten(1, place.sizes);
}

}  // namespace tessera::nn
