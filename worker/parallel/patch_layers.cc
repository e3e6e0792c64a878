#include "worker/parallel/patch_layers.h"

#include <utility>
#include <vector>

namespace tessera::parallel {
namespace {

constexpr int64_t kRows = 1;  // The dimension that bands cut.

BandExchange& ExchangeOf(const nn::Step& step) { return dynamic_cast<BandExchange&>(*step.mode); }

std::vector<int64_t> WithRows(const at::Tensor& x, int64_t rows) {
  std::vector<int64_t> shape = x.sizes().vec();
  shape[kRows] = rows;
  return shape;
}

// Puts the neighbours' rows where the convolution would pad, and zeros only at the picture's edge.
class BandConv final : public nn::Conv {
 public:
  // `unpadded` is the convolution of `spec` without its top and bottom padding.
  BandConv(std::unique_ptr<Conv> unpadded, const Spec& spec)
      : unpadded_(std::move(unpadded)),
        spec_(spec),
        above_(spec.padding.top),
        below_(spec.kernel - spec.stride - spec.padding.top) {}

  at::Tensor Forward(const at::Tensor& x, nn::Step& step,
                     const nn::Epilogue& epilogue) const override {
    const at::Tensor padded =
        spec_.role == Role::kInput ? CutFromWhole(x, step) : WithHalos(x, ExchangeOf(step));
    return unpadded_->Forward(padded, step, epilogue);
  }

 private:
  at::Tensor CutFromWhole(const at::Tensor& whole, const nn::Step& step) const {
    const int64_t first = step.first_row >> step.level;
    const int64_t rows = step.extent.AtLevel(step.level).height;
    return at::constant_pad_nd(whole, {0, 0, 0, 0, above_, below_})
        .narrow(kRows, first, above_ + rows + below_)
        .contiguous();
  }

  at::Tensor WithHalos(const at::Tensor& x, BandExchange& exchange) const {
    const int rank = exchange.rank();
    const bool is_top = rank == 0;
    const bool is_bottom = rank + 1 == exchange.bands().count();
    // Copies, so that a queued offer does not keep the whole activation alive.
    const auto rows = [&](int64_t first, int64_t count) {
      return x.narrow(kRows, first, count).clone(at::MemoryFormat::Contiguous);
    };
    Offer offer = {Goods::kHalo, x.options()};
    if (!is_top) {
      offer.gives.push_back({rank - 1, rows(0, below_)});
      offer.gets.push_back({rank - 1, rank, WithRows(x, above_)});
    }
    if (!is_bottom) {
      offer.gives.push_back({rank + 1, rows(x.size(kRows) - above_, above_)});
      offer.gets.push_back({rank + 1, rank, WithRows(x, below_)});
    }
    const Tensors got = exchange.Trade(offer);
    return at::cat({is_top ? x.new_zeros(WithRows(x, spec_.padding.top)) : got.front(), x,
                    is_bottom ? x.new_zeros(WithRows(x, spec_.padding.bottom)) : got.back()},
                   kRows);
  }

  std::unique_ptr<Conv> unpadded_;
  Spec spec_;
  int64_t above_;  // The rows that a band needs from the band above it...
  int64_t below_;  // ...and from the one below.
};

// Normalises a band with the whole picture's statistics, or an estimate of them.
class BandGroupNorm final : public nn::GroupNorm {
 public:
  explicit BandGroupNorm(kernels::GroupNormParameters parameters)
      : parameters_(std::move(parameters)) {}

  at::Tensor Forward(const at::Tensor& x, nn::Step& step, const Fused& fused) const override {
    BandExchange& exchange = ExchangeOf(step);
    const PatchMode mode = exchange.mode();
    if (mode == PatchMode::kSeparateGn || mode == PatchMode::kNoSync) {
      return kernels::GroupNorm(x, fused.shift, parameters_, fused.silu);
    }
    const at::Tensor own = kernels::GroupMoments(x, fused.shift, parameters_.groups);
    const at::Tensor moments = PictureMoments(own, exchange, step.level);
    at::Tensor variance = kernels::VarianceOf(moments);
    if (mode == PatchMode::kCorrectedAsyncGn) {
      variance = at::where(variance < 0, kernels::VarianceOf(own), variance);
    }
    return kernels::GroupNormApply(x, fused.shift, moments.select(1, 0), variance, parameters_,
                                   fused.silu);
  }

 private:
  at::Tensor PictureMoments(const at::Tensor& own, BandExchange& exchange, int level) const {
    const Bands& bands = exchange.bands();
    const auto average = [&](const Tensors& by_band) {
      const auto rows = static_cast<double>(bands.whole().AtLevel(level).height);
      const auto share = [&](int band) {
        return static_cast<double>(bands.Of(band).AtLevel(level).height) / rows;
      };
      at::Tensor sum = by_band[0] * share(0);
      for (int band = 1; band < bands.count(); ++band) sum.add_(by_band[band], share(band));
      return sum;
    };
    Offer offer = {Goods::kMoments, own.options(), {{Stream::kEveryone, own}}};
    for (int band = 0; band < bands.count(); ++band) {
      offer.gets.push_back({band, Stream::kEveryone, own.sizes().vec()});
    }
    Tensors by_band = exchange.Trade(offer);
    if (exchange.mode() == PatchMode::kCorrectedAsyncGn) {
      // The picture is taken to have moved as this band has.
      return average(by_band) + (own - by_band[exchange.rank()]);
    }
    by_band[exchange.rank()] = own;
    return average(by_band);
  }

  kernels::GroupNormParameters parameters_;
};

// A band's queries attend to the keys and values of every band. Its own are always fresh.
class BandAttention final : public nn::Attention {
 public:
  explicit BandAttention(std::unique_ptr<Attention> inner) : inner_(std::move(inner)) {}

  at::Tensor Forward(const at::Tensor& query, const at::Tensor& key_value,
                     nn::Step& step) const override {
    BandExchange& exchange = ExchangeOf(step);
    const Bands& bands = exchange.bands();
    const at::Tensor own = key_value.contiguous();
    Offer offer = {Goods::kKeysValues, own.options(), {{Stream::kEveryone, own}}};
    for (int band = 0; band < bands.count(); ++band) {
      if (band == exchange.rank()) continue;
      offer.gets.push_back(
          {band, Stream::kEveryone, WithRows(own, bands.Of(band).AtLevel(step.level).height)});
    }
    Tensors by_band = exchange.Trade(offer);
    by_band.insert(by_band.begin() + exchange.rank(), own);
    return inner_->Forward(query, at::cat(by_band, kRows), step);
  }

 private:
  std::unique_ptr<Attention> inner_;
};

}  // namespace

std::unique_ptr<nn::Conv> PatchLayerFactory::MakeConv(const nn::Weights& weights,
                                                      const nn::Conv::Spec& spec) const {
  nn::Conv::Spec unpadded = spec;
  unpadded.padding.top = unpadded.padding.bottom = 0;
  return std::make_unique<BandConv>(LayerFactory::MakeConv(weights, unpadded), spec);
}

std::unique_ptr<nn::GroupNorm> PatchLayerFactory::MakeGroupNorm(
    const nn::Weights& weights, const nn::GroupNorm::Spec& spec) const {
  return std::make_unique<BandGroupNorm>(ReadGroupNorm(weights, spec));
}

std::unique_ptr<nn::Attention> PatchLayerFactory::MakeAttention(
    const nn::Attention::Spec& spec) const {
  std::unique_ptr<nn::Attention> attention = LayerFactory::MakeAttention(spec);
  if (spec.keys != nn::Attention::Keys::kOwnPixels) return attention;
  return std::make_unique<BandAttention>(std::move(attention));
}

}  // namespace tessera::parallel
