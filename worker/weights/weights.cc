#include "worker/weights/weights.h"

#include <utility>

#include <absl/strings/str_cat.h>
#include <c10/util/accumulate.h>

#include "worker/weights/weight_set.h"

namespace tessera::weights {

int64_t ParametersOf(const Shapes& shapes) {
  int64_t sum = 0;
  for (const auto& [name, shape] : shapes) sum += c10::multiply_integers(shape);
  return sum;
}

Weights::Weights(std::shared_ptr<const Checkpoint> checkpoint, const at::TensorOptions& options)
    : checkpoint_(std::move(checkpoint)),
      options_(options),
      set_(WeightCollector::SetFor(checkpoint_.get(), options)) {}

Weights Weights::Scope(const std::string& name) const {
  Weights scope = *this;
  scope.prefix_ += name + ".";
  return scope;
}

Weights Weights::Scope(const std::string& name, int64_t index) const {
  return Scope(name).Scope(std::to_string(index));
}

Weights Weights::Sliced(int64_t whole_size, Selection selection) const {
  Weights slice = *this;
  if (selection_.runs.empty()) {
    slice.whole_size_ = whole_size;
  } else {
    TORCH_CHECK(selection_.dim == selection.dim && selection_.runs.size() == 1 &&
                    selection_.runs[0].count == whole_size,
                prefix_, " is sliced in two ways");
    for (Selection::Run& run : selection.runs) run.first += selection_.runs[0].first;
  }
  slice.selection_ = std::move(selection);
  return slice;
}

Weights Weights::WithFp8Products() const {
  Weights view = *this;
  view.fp8_products_ = true;
  return view;
}

Weights Weights::WithSpareCopies() const {
  Weights view = *this;
  view.spare_copies_ = true;
  return view;
}

at::Tensor Weights::Keep(at::Tensor parameter) const {
  if (WeightSet* const own = parking()) return own->Park(parameter);
  // A view would hold on to its first memory when it is put on other memory.
  if (parameter.is_view()) parameter = parameter.tensor_data();
  if (kept_ != nullptr) kept_->push_back(parameter);
  return parameter;
}

std::any& Weights::MadeFor(const std::string& name) const {
  std::string key = absl::StrCat(prefix_, name, fp8_products_ ? " fp8" : "",
                                 spare_copies_ ? " spare " : " ", selection_.dim);
  for (const auto [first, count] : selection_.runs) absl::StrAppend(&key, " ", first, "+", count);
  return set_->made()[key];
}

Weights Weights::Staged() const {
  Weights view = *this;
  if (parking() != nullptr && !options_.device().is_meta())
    view.options_ = options_.device(at::kCPU);
  return view;
}

WeightSet* Weights::parking() const { return set() != nullptr && set_->parks() ? set_ : nullptr; }

Weights Weights::Apart() const {
  Weights view = *this;
  view.set_ = nullptr;
  return view;
}

Weights Weights::KeptIn(std::vector<at::Tensor>& kept) const {
  Weights view = *this;
  view.kept_ = &kept;
  return view;
}

at::Tensor Weights::Get(const std::string& name, at::IntArrayRef shape) const {
  return Once(name, [&] { return Keep(Staged().Read(name, shape)); });
}

at::Tensor Weights::Read(const std::string& name, at::IntArrayRef shape) const {
  const bool sliced = !selection_.runs.empty() && selection_.dim < std::ssize(shape);
  std::vector<int64_t> stored_shape = shape.vec();
  if (sliced) stored_shape[selection_.dim] = whole_size_;
  at::Tensor parameter =
      checkpoint_->Read(prefix_ + name, stored_shape, options_, sliced ? selection_ : Selection());
  ledger_->parameters += parameter.numel();
  ledger_->shapes[prefix_ + name] = stored_shape;
  return parameter;
}

int64_t Weights::bytes_read() const {
  return parameters_read() * static_cast<int64_t>(options_.dtype().itemsize()) -
         ledger_->bytes_saved;
}

}  // namespace tessera::weights
