#include "worker/nn/host_copy.h"

#include <bit>
#include <cstddef>

namespace tessera::nn {
namespace {

// LibTorch rounds each pinned block up to a power of two, which for whole matrices would make
// 14 GB of T5-XXL's 9.
constexpr int64_t kHostPieceBytes = 16 << 20;

std::vector<at::Tensor> HostPiecesOf(const at::Tensor& contiguous) {
  if (contiguous.is_meta() || contiguous.numel() == 0) return {};
  return contiguous.as_strided({contiguous.numel()}, {1}).view(at::kByte).split(kHostPieceBytes);
}

// Not from the CPU's allocator, which counts against a CPU worker's --max-memory.
at::Tensor UncountedBytes(int64_t size) {
  return at::from_blob(
      new std::byte[size], {size}, [](void* bytes) { delete[] static_cast<std::byte*>(bytes); },
      at::kByte);
}

}  // namespace

HostCopy::HostCopy(const at::Tensor& tensor)
    : sizes_(tensor.sizes().vec()), options_(tensor.options()) {
  const bool pinned = tensor.is_cuda();
  for (const at::Tensor& piece : HostPiecesOf(tensor.contiguous())) {
    const int64_t size = piece.numel();
    pieces_.push_back(pinned ? at::empty({size}, at::dtype(at::kByte).pinned_memory(true))
                             : UncountedBytes(size));
    pieces_.back().copy_(piece, /*non_blocking=*/true);
    bytes_ += pinned ? static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(size))) : size;
  }
}

void HostCopy::CopyTo(const at::Tensor& tensor) const {
  const std::vector<at::Tensor> targets = HostPiecesOf(tensor);
  for (size_t i = 0; i < pieces_.size(); ++i)
    targets.at(i).copy_(pieces_[i], /*non_blocking=*/true);
}

at::Tensor HostCopy::Restore() const {
  at::Tensor tensor = at::empty(sizes_, options_);
  CopyTo(tensor);
  return tensor;
}

}  // namespace tessera::nn
