#include "worker/training/layers/autograd.h"

#include <memory>
#include <utility>

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

namespace tessera::training {
namespace {

// The tensors of a list that need gradients, which are all that autograd may be told of.
class Needy {
 public:
  explicit Needy(const Tensors& all) : count_(all.size()) {
    for (size_t i = 0; i < all.size(); ++i) {
      if (NeedsGradient(all[i])) places_.push_back(i);
    }
  }

  Tensors Pick(const Tensors& all) const {
    Tensors picked;
    for (const size_t place : places_) picked.push_back(all[place]);
    return picked;
  }

  Tensors Spread(const Tensors& picked) const {
    Tensors all(count_);
    for (size_t i = 0; i < places_.size(); ++i) all[places_[i]] = picked[i];
    return all;
  }

 private:
  size_t count_;
  std::vector<size_t> places_;
};

struct Closure : torch::CustomClassHolder {
  at::Tensor output;
  Derivative derivative;
};

// NOLINTBEGIN(readability-identifier-naming): LibTorch's names.
struct GivenDerivative : torch::autograd::Function<GivenDerivative> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, at::TensorList /*inputs*/,
                            const c10::intrusive_ptr<Closure>& closure) {
    context->saved_data["closure"] = at::IValue::make_capsule(closure);
    return std::exchange(closure->output, {}).detach();
  }

  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& gradients) {
    auto& closure = static_cast<Closure&>(*context->saved_data["closure"].toCapsule());
    Tensors results = std::exchange(closure.derivative, nullptr)(gradients[0]);
    results.emplace_back();  // For the closure.
    return results;
  }
};
// NOLINTEND(readability-identifier-naming)

class GradientHook final : public torch::autograd::PostAccumulateGradHook {
 public:
  explicit GradientHook(std::function<void()> hook) : hook_(std::move(hook)) {}
  void operator()(const at::Tensor& /*parameter*/) override { hook_(); }

 private:
  std::function<void()> hook_;
};

}  // namespace

at::Tensor WithDerivative(const at::Tensor& output, const Tensors& inputs, Derivative derivative) {
  const Needy needy(inputs);
  const auto closure = c10::make_intrusive<Closure>();
  closure->output = output;
  closure->derivative = [needy, derivative = std::move(derivative)](const at::Tensor& gradient) {
    return needy.Pick(derivative(gradient));
  };
  const Tensors picked = needy.Pick(inputs);
  return GivenDerivative::apply(at::TensorList(picked), closure);
}

Tensors GradientsOf(const at::Tensor& output, const Tensors& inputs, const at::Tensor& gradient) {
  const Needy needy(inputs);
  return needy.Spread(torch::autograd::grad({output}, needy.Pick(inputs), {gradient},
                                            /*retain_graph=*/false, /*create_graph=*/false,
                                            /*allow_unused=*/true));
}

void OnGradient(const at::Tensor& parameter, std::function<void()> hook) {
  torch::autograd::impl::set_post_acc_grad_hooks(parameter,
                                                 std::make_unique<GradientHook>(std::move(hook)));
}

}  // namespace tessera::training
