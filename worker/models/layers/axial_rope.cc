#include "worker/models/layers/axial_rope.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include <absl/strings/str_cat.h>

namespace tessera::models {
namespace {

enum GridField : uint8_t { kGridFirst, kGridColumns, kGridTime, kGridSpacing, kGridFields };
constexpr int64_t kImageAxes = 3;
constexpr char kTextRope[] = "text_rope";

// [batch, tokens, pairs] to [batch, tokens, 1, pairs].
at::Tensor Turns(const at::Tensor& angles) {
  return at::view_as_complex(at::stack({angles.cos(), angles.sin()}, -1).to(at::kFloat))
      .unsqueeze(2);
}

}  // namespace

TensorShape TokenGridsShape(int64_t most) { return {{most, kGridFields}, /*is_fp32=*/true}; }

at::Tensor TokenGridsTensor(const std::vector<TokenGrid>& grids, int64_t most, at::Device device) {
  std::vector<float> fields;
  for (const auto [first, columns, time] : grids) {
    for (const int64_t field : {first, std::max<int64_t>(columns, 1), time, int64_t{columns > 0}})
      fields.push_back(static_cast<float>(field));
  }
  // The others start beyond any token.
  fields.resize(most * kGridFields, std::numeric_limits<float>::max());
  return kernels::Upload(at::tensor(fields).view({1, most, kGridFields}), device);
}

std::vector<int64_t> AxialRope::ReadAxes(const weights::Config& config, const std::string& key,
                                         const std::vector<int64_t>& usual, int64_t head_size) {
  std::vector<int64_t> axes = config.Get(key, usual);
  const auto fits = [&](int64_t size) { return size > 0 && size <= head_size && size % 2 == 0; };
  if (axes.size() != usual.size() || !std::ranges::all_of(axes, fits) ||
      std::reduce(axes.begin(), axes.end()) != head_size) {
    config.Refuse(key, absl::StrCat("must be ", usual.size(),
                                    " even sizes that add up to a head's, ", head_size));
  }
  return axes;
}

AxialRope::AxialRope(const Spec& spec, at::Device device) : spec_(spec) {
  std::vector<at::Tensor> by_axis;
  by_axis.reserve(spec.axes.size());
  for (const int64_t size : spec.axes)
    by_axis.push_back(at::pow(spec.theta, at::arange(0, size, 2, at::kDouble) / size).reciprocal());
  frequencies_ = at::block_diag(by_axis).to(device);
}

at::Tensor AxialRope::OfText(int64_t tokens) const {
  const at::Tensor places =
      at::arange(tokens, frequencies_.options()) * spec_.text_stride + spec_.text_first;
  return Turns(places.view({1, tokens, 1}) * frequencies_[spec_.text_axis]);
}

nn::NamedTensors AxialRope::Precompute(const nn::Conditioning& conditioning) const {
  return {{kTokenGrids, conditioning.at(kTokenGrids)},
          {kTextRope, at::view_as_real(OfText(conditioning.at(kTextConditioning).size(1)))}};
}

AxialRope::Tokens AxialRope::Forward(const nn::NamedTensors& precomputed,
                                     const nn::Step& step) const {
  const at::Tensor& grids = precomputed.at(kTokenGrids);
  const at::Tensor token =
      at::arange(step.first_row, step.first_row + step.extent.height, grids.options());
  const at::Tensor later_firsts = grids.select(2, kGridFirst).slice(1, 1).unsqueeze(1);
  const at::Tensor grid = (token.unsqueeze(1) >= later_firsts).sum(2);
  const std::vector<at::Tensor> own =
      grids.gather(1, grid.unsqueeze(2).expand({-1, -1, kGridFields})).unbind(2);
  const at::Tensor index = (token - own[kGridFirst]) * own[kGridSpacing];
  const at::Tensor places = at::stack({own[kGridTime], at::div(index, own[kGridColumns], "floor"),
                                       index.remainder(own[kGridColumns])},
                                      2);
  const at::Tensor angles = (places.unsqueeze(3) * frequencies_.narrow(0, 0, kImageAxes)).sum(2);
  const at::Tensor text = at::view_as_complex(step.OwnText(precomputed.at(kTextRope)));
  return {at::cat({text, Turns(angles)}, 1), grid};
}

}  // namespace tessera::models
