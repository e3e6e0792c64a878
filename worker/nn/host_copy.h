#pragma once

#include <cstdint>
#include <vector>

#include <ATen/ATen.h>

namespace tessera::nn {

// A tensor's values in host memory, which no device's account includes. That of a GPU's tensor is
// pinned, and both copies are queued on the current stream without waiting.
class HostCopy {
 public:
  explicit HostCopy(const at::Tensor& tensor);

  // `tensor` is contiguous, and has the original's device, dtype and size.
  void CopyTo(const at::Tensor& tensor) const;
  // A new contiguous tensor that equals the original.
  at::Tensor Restore() const;

  // What it takes of the host.
  int64_t bytes() const { return bytes_; }

 private:
  std::vector<int64_t> sizes_;
  at::TensorOptions options_;
  std::vector<at::Tensor> pieces_;
  int64_t bytes_ = 0;
};

}  // namespace tessera::nn
