#include "worker/parallel/patch_layers.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "worker/nn/tiled_network.h"

namespace tessera::parallel {
namespace {

constexpr int64_t kRows = 1;  // The dimension that bands cut.

using kernels::Copy;

// Some rows of a convolution's input.
struct Strip {
  int64_t rows = 0;
  at::Tensor values;  // Undefined for zeros.
};

// Joins three strips, of which the second has values, in the same call as the other `copies`.
at::Tensor JoinStrips(const std::array<Strip, 3>& strips, std::vector<Copy> copies) {
  const at::Tensor& middle = strips[1].values;
  std::vector<int64_t> sizes = middle.sizes().vec();
  sizes[kRows] = strips[0].rows + strips[1].rows + strips[2].rows;
  at::Tensor joined = middle.new_empty(sizes);
  int64_t first = 0;
  for (const auto& [rows, values] : strips) {
    copies.push_back({joined.narrow(kRows, first, rows), values});
    first += rows;
  }
  std::erase_if(copies, [](const Copy& copy) { return copy.to.numel() == 0; });
  kernels::CopyAll(copies);
  return joined;
}

// Puts the neighbours' rows where the convolution would pad, and zeros only at the image's edge.
class BandConv final : public nn::Conv {
 public:
  // `unpadded` is the convolution of `spec` without its top and bottom padding.
  BandConv(std::unique_ptr<Conv> unpadded, const Spec& spec)
      : unpadded_(std::move(unpadded)),
        spec_(spec),
        above_(spec.padding.top),
        below_(spec.kernel - spec.stride - spec.padding.top) {}

  at::Tensor Forward(const nn::Activations& x, nn::Step& step,
                     const nn::Epilogue& epilogue) const override {
    const at::Tensor dense = x.values.contiguous();
    const at::Tensor padded =
        spec_.role == Role::kInput ? CutFromWhole(dense, step) : WithHalos(dense, step);
    // An fp8 input has one scale for all bands and steps.
    return unpadded_->Forward({padded, x.scales}, step, epilogue);
  }

  nn::Precision input_precision() const override { return unpadded_->input_precision(); }

 private:
  at::Tensor CutFromWhole(const at::Tensor& whole, const nn::Step& step) const {
    const int64_t first = (step.first_row >> step.level) - above_;
    const int64_t end = first + above_ + step.extent.AtLevel(step.level).height + below_;
    const at::Tensor inside = whole.slice(kRows, std::max<int64_t>(0, first), end);
    return JoinStrips({Strip{std::max<int64_t>(0, -first)}, Strip{inside.size(kRows), inside},
                       Strip{std::max<int64_t>(0, end - whole.size(kRows))}},
                      {});
  }

  at::Tensor WithHalos(const at::Tensor& x, const nn::Step& step) const {
    const int64_t rows = x.size(kRows);
    if (dynamic_cast<nn::Tile*>(step.mode) != nullptr)
      return JoinStrips({Strip{above_}, Strip{rows, x}, Strip{spec_.padding.bottom}}, {});
    BandExchange& exchange = BandExchange::Of(step);
    const BandExchange::Halos halos = exchange.ExchangeHalos(x, above_, below_);
    std::vector<Copy> outgoing;
    if (halos.to_above.defined()) {
      outgoing = {{halos.to_above, x.slice(kRows, 0, halos.to_above.size(kRows))},
                  {halos.to_below, x.slice(kRows, rows - halos.to_below.size(kRows))}};
    }
    const bool is_top = exchange.rank() == 0;
    const bool is_bottom = exchange.rank() + 1 == exchange.bands().count();
    return JoinStrips({is_top ? Strip{above_} : Strip{above_, halos.from_above}, Strip{rows, x},
                       is_bottom ? Strip{spec_.padding.bottom} : Strip{below_, halos.from_below}},
                      std::move(outgoing));
  }

  std::unique_ptr<Conv> unpadded_;
  Spec spec_;
  int64_t above_;  // The rows that a band needs from the band above it...
  int64_t below_;  // ...and from the one below.
};

// Normalises a band with the whole image's statistics, or an estimate of them.
class BandNorm final : public nn::GroupNorm {
 public:
  explicit BandNorm(kernels::GroupNormParameters parameters) : parameters_(std::move(parameters)) {}

  nn::Activations Forward(const at::Tensor& x, nn::Step& step, const Fused& fused) const override {
    if (auto* tile = dynamic_cast<nn::Tile*>(step.mode))
      return tile->Normalise(x, parameters_, step, fused);
    BandExchange& exchange = BandExchange::Of(step);
    const PatchMode mode = exchange.mode();
    if (mode == PatchMode::kSeparateGn || mode == PatchMode::kNoSync)
      return kernels::GroupNorm(x, parameters_, fused);
    const auto rows = [&](Extent extent) {
      return static_cast<double>(extent.AtLevel(step.level).height);
    };
    const Bands& bands = exchange.bands();
    kernels::BandMoments moments = {.table = exchange.MomentTable(x, parameters_.groups),
                                    .band = exchange.rank(),
                                    .share = rows(bands.Of(exchange.rank())) / rows(bands.whole())};
    if (exchange.IsFresh(ExchangeKind::kMoments)) {
      kernels::GroupMoments(x, fused.shift, moments);
      exchange.ExchangeMoments(moments.table);
    } else {
      moments.age = mode == PatchMode::kCorrectedAsyncGn ? kernels::MomentAge::kCorrected
                                                         : kernels::MomentAge::kStale;
    }
    return kernels::GroupNorm(x, parameters_, fused, moments);
  }

 private:
  kernels::GroupNormParameters parameters_;
};

// A band's queries attend to the keys and values of every band. Its own are always fresh.
class BandAttention final : public nn::Attention {
 public:
  BandAttention(std::unique_ptr<Attention> inner, Tokens tokens)
      : inner_(std::move(inner)), tokens_(tokens) {}

  at::Tensor Forward(const at::Tensor& query, const at::Tensor& key_value,
                     const at::Tensor& key_bias, nn::Step& step) const override {
    return inner_->Forward(
        query, BandExchange::Of(step).ExchangeKeysValues(key_value, step.level, tokens_), key_bias,
        step);
  }

 private:
  std::unique_ptr<Attention> inner_;
  Tokens tokens_;
};

}  // namespace

std::unique_ptr<nn::Conv> PatchLayerFactory::MakeConv(const nn::Weights& weights,
                                                      const nn::Conv::Spec& spec) const {
  nn::Conv::Spec unpadded = spec;
  unpadded.padding.top = unpadded.padding.bottom = 0;
  return std::make_unique<BandConv>(inner().MakeConv(weights, unpadded), spec);
}

std::unique_ptr<nn::GroupNorm> PatchLayerFactory::MakeGroupNorm(
    const nn::Weights& weights, const nn::GroupNorm::Spec& spec) const {
  return std::make_unique<BandNorm>(ReadGroupNorm(weights, spec));
}

std::unique_ptr<nn::Attention> PatchLayerFactory::MakeAttention(
    const nn::Attention::Spec& spec) const {
  std::unique_ptr<nn::Attention> attention = inner().MakeAttention(spec);
  if (!SpansBands(spec)) return attention;
  const bool is_joint = spec.keys == nn::Attention::Keys::kTextAndImage;
  return std::make_unique<BandAttention>(std::move(attention),
                                         is_joint ? Tokens::kTextAndImage : Tokens::kImage);
}

}  // namespace tessera::parallel
