// What training needs of LibTorch's autograd beyond ATen's interface. Its headers are slow to
// compile, so only autograd.cc includes them.
#pragma once

#include <functional>
#include <vector>

#include <ATen/ATen.h>

namespace tessera::training {

using Tensors = std::vector<at::Tensor>;

inline bool NeedsGradient(const at::Tensor& x) { return x.defined() && x.requires_grad(); }

// From an output's gradient to those of the inputs. That of an input which needs none is ignored.
using Derivative = std::function<Tensors(const at::Tensor& gradient)>;

// Makes `output`, which was computed outside autograd, a function of `inputs`, of which some may be
// undefined. Nothing is saved but what `derivative` holds, and that is dropped once it has run.
at::Tensor WithDerivative(const at::Tensor& output, const Tensors& inputs, Derivative derivative);

// One for each input; undefined for one that needs none, or that the output does not depend on.
Tensors GradientsOf(const at::Tensor& output, const Tensors& inputs, const at::Tensor& gradient);

// Has `hook` called in each backward pass, as soon as parameter.grad() is complete.
void OnGradient(const at::Tensor& parameter, std::function<void()> hook);

}  // namespace tessera::training
