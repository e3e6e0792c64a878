#include "worker/weights/weight_set.h"

#include <algorithm>
#include <utility>

#include <c10/util/accumulate.h>

namespace tessera::weights {
namespace {

thread_local WeightCollector* current_collector = nullptr;

// In the order of its memory, which has no gaps.
WeightSet::Piece PieceOf(const at::Tensor& dense) {
  WeightSet::Piece piece = {.bytes = static_cast<int64_t>(dense.nbytes())};
  if (dense.is_meta() || piece.bytes == 0) return piece;
  const Pages& pages = piece.values.emplace_back(piece.bytes);
  at::from_blob(pages.data(), {piece.bytes}, at::kByte)
      .copy_(dense.as_strided({dense.numel()}, {1}).view(at::kByte));
  return piece;
}

}  // namespace

at::Tensor WeightSet::Placeholder(at::IntArrayRef sizes, at::IntArrayRef strides,
                                  at::ScalarType type) const {
  const at::TensorOptions options = at::dtype(type).device(device_);
  if (device_.is_meta()) return at::empty_strided(sizes, strides, options);
  const size_t bytes = c10::multiply_integers(sizes) * at::elementSize(type);
  return at::empty({0}, options)
      .set_(c10::Storage(c10::Storage::use_byte_size_t(), bytes, c10::DataPtr(nullptr, device_)),
            /*storage_offset=*/0, sizes, strides);
}

at::Tensor WeightSet::Park(const at::Tensor& tensor) {
  const at::Tensor dense = tensor.is_non_overlapping_and_dense() ? tensor : tensor.contiguous();
  at::Tensor placeholder = NewScratch(dense);
  parked_.emplace_back(PieceOf(dense)).storage = placeholder.storage();
  return placeholder;
}

at::Tensor WeightSet::Join(const std::vector<at::Tensor>& parts) {
  std::vector<int64_t> sizes = parts.at(0).sizes().vec();
  sizes[0] = 0;
  for (const at::Tensor& part : parts) sizes[0] += part.size(0);
  at::Tensor joined = Placeholder(sizes, c10::contiguous_strides(sizes), parts[0].scalar_type());
  Piece whole = {.bytes = static_cast<int64_t>(joined.nbytes()), .storage = joined.storage()};
  int64_t first = 0;
  for (const at::Tensor& part : parts) {
    const auto piece = std::ranges::find_if(
        parked_, [&](const Piece& each) { return each.storage.is_alias_of(part.storage()); });
    TORCH_CHECK(piece != parked_.end() && part.is_contiguous(), "a weight cannot be joined");
    for (Pages& pages : piece->values) whole.values.push_back(std::move(pages));
    parked_.erase(piece);
    part.set_(joined.narrow(0, first, part.size(0)));
    first += part.size(0);
  }
  parked_.push_back(std::move(whole));
  return joined;
}

WeightSet::Fetch WeightSet::Stow(const at::Tensor& tensor) {
  const auto fetch = std::make_shared<Fetch>();
  stowed_.push_back({PieceOf(tensor.contiguous()), fetch});
  return [fetch](const at::Tensor& to) { (*fetch)(to); };
}

at::Tensor WeightSet::NewScratch(const at::Tensor& like) const {
  return Placeholder(like.sizes(), like.strides(), like.scalar_type());
}

void WeightSet::AddScratch(const at::Tensor& tensor, std::function<void()> on_lost) {
  scratch_.push_back({tensor.storage(), std::move(on_lost)});
}

WeightCollector::WeightCollector(at::Device device, bool parks)
    : outer_(std::exchange(current_collector, this)), device_(device), parks_(parks) {}

WeightCollector::~WeightCollector() { current_collector = outer_; }

WeightSet* WeightCollector::SetFor(const Checkpoint* checkpoint, const at::TensorOptions& options) {
  WeightCollector* const collector = current_collector;
  if (collector == nullptr || options.device().type() != collector->device_.type()) return nullptr;
  WeightSet*& set = collector->by_source_[{checkpoint, options.dtype().toScalarType()}];
  if (set == nullptr) set = &collector->sets_.emplace_back(collector->device_, collector->parks_);
  return set;
}

}  // namespace tessera::weights
