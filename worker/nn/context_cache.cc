#include "worker/nn/context_cache.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace tessera::nn {
namespace {

// A GPU's attention reads keys where they lie, and faults unless that is a multiple of 16 bytes.
int64_t Aligned(int64_t values) {
  constexpr int64_t kAlignment = 8;
  return (values + kAlignment - 1) / kAlignment * kAlignment;
}

}  // namespace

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
    const int64_t padding = Aligned(flat.size(1)) - flat.size(1);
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

ContextCache ContextCache::Only(SegmentRange part) const {
  const auto is_read = [&](const auto& entry) { return part.Holds(entry.first); };
  if (std::ranges::all_of(places_->by_segment, is_read)) return *this;
  ContextCache only;
  // The places of one buffer lie end to end, in their map's order.
  const auto cut_out = [&](auto map) {
    std::map<size_t, std::vector<Place*>> by_buffer;
    for (auto& [key, place] : map) by_buffer[place.buffer].push_back(&place);
    for (const auto& [buffer, run] : by_buffer) {
      const int64_t begin = run.front()->offset;
      const int64_t end = run.back()->offset + Aligned(c10::multiply_integers(run.back()->sizes));
      for (Place* place : run) *place = {only.buffers_.size(), place->offset - begin, place->sizes};
      only.buffers_.push_back(buffers_[buffer].slice(1, begin, end));
    }
    return map;
  };
  const std::map<int, Place>& all = places_->by_segment;
  only.places_ = std::make_shared<Places>(Places{
      cut_out(places_->of_embedder),
      cut_out(std::map<int, Place>(all.lower_bound(part.begin), all.lower_bound(part.end)))});
  return only;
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
