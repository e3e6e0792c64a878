#include "worker/weights/weights.h"

#include <utility>

namespace tessera::weights {

Weights::Weights(std::shared_ptr<const Checkpoint> checkpoint, const at::TensorOptions& options)
    : checkpoint_(std::move(checkpoint)), options_(options) {}

Weights Weights::Scope(const std::string& name) const {
  Weights scope = *this;
  scope.prefix_ += name + ".";
  return scope;
}

Weights Weights::Scope(const std::string& name, int64_t index) const {
  return Scope(name).Scope(std::to_string(index));
}

at::Tensor Weights::Get(const std::string& name, at::IntArrayRef shape) const {
  at::Tensor parameter = checkpoint_->Read(prefix_ + name, shape, options_);
  *parameters_read_ += parameter.numel();
  return parameter;
}

int64_t Weights::bytes_read() const {
  return parameters_read() * static_cast<int64_t>(options_.dtype().itemsize());
}

}  // namespace tessera::weights
