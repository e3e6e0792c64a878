#include "worker/nn/offloading_layers.h"

#include <functional>
#include <utility>

#include "worker/nn/host_copy.h"
#include "worker/weights/weight_set.h"

namespace tessera::nn {
namespace {

// That of a tensor of its own, so that the libraries choose the same kernels.
constexpr int64_t kOffloadAlignment = 512;

struct OffloadedParameter {
  at::Tensor on_device;  // The layer's own tensor, now a view of the buffer.
  weights::WeightSet::Fetch fetch;
};

class OffloadedLinear final : public Linear {
 public:
  OffloadedLinear(std::unique_ptr<Linear> inner, std::vector<OffloadedParameter> parameters)
      : inner_(std::move(inner)), parameters_(std::move(parameters)) {}

  at::Tensor Forward(const Activations& x, Step& step, const Epilogue& epilogue) const override {
    for (const auto& [on_device, fetch] : parameters_) fetch(on_device);
    return inner_->Forward(x, step, epilogue);
  }

 private:
  std::unique_ptr<Linear> inner_;
  std::vector<OffloadedParameter> parameters_;
};

}  // namespace

std::unique_ptr<Linear> OffloadingLayerFactory::MakeFusedLinear(
    const std::vector<Weights>& sections, const Linear::Spec& spec) const {
  Tensors kept;
  std::vector<Weights> managed;
  managed.reserve(sections.size());
  for (const Weights& section : sections) managed.push_back(section.KeptIn(kept));
  std::unique_ptr<Linear> layer = inner().MakeFusedLinear(managed, spec);

  weights::WeightSet* const parking = sections[0].parking();
  if (!buffer_.defined()) {
    buffer_ = at::empty({0}, sections[0].options().dtype(at::kByte));
    if (parking != nullptr) parking->AddScratch(buffer_);
  }
  std::vector<OffloadedParameter> parameters;
  int64_t end = 0;
  for (at::Tensor& parameter : kept) {
    const int64_t start = (end + kOffloadAlignment - 1) / kOffloadAlignment * kOffloadAlignment;
    const auto bytes = static_cast<int64_t>(parameter.nbytes());
    end = start + bytes;
    offloaded_bytes_ += bytes;
    parameters.push_back(
        {parameter, parking != nullptr ? parking->Stow(parameter)
                                       : std::bind_front(&HostCopy::CopyTo, HostCopy(parameter))});
    if (end > buffer_.numel()) buffer_.resize_({end});
    if (parameter.is_meta()) continue;
    parameter.set_(buffer_.storage(), start / parameter.element_size(), parameter.sizes().vec());
  }
  return std::make_unique<OffloadedLinear>(std::move(layer), std::move(parameters));
}

int64_t OffloadingLayerFactory::bytes_saved() const {
  return buffer_.defined() ? offloaded_bytes_ - buffer_.numel() : 0;
}

}  // namespace tessera::nn
