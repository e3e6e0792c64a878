#include "worker/parallel/sequence_layers.h"

#include <array>
#include <utility>
#include <vector>

#include <c10/util/accumulate.h>

#include "worker/kernels/ops.h"

namespace tessera::parallel {
namespace {

// One launch packs Q, K and V for all the ranks, and they arrive where attention reads them. Its
// result leaves from where it lies, and one more launch puts the ranks' heads side by side.
class SequenceAttention final : public nn::Attention {
 public:
  // `inner` takes any number of heads: a rank's depends on how many ranks have tokens.
  SequenceAttention(std::unique_ptr<Attention> inner, const Spec& spec)
      : inner_(std::move(inner)),
        spec_(spec),
        tokens_(spec.keys == Keys::kTextAndImage ? Tokens::kTextAndImage : Tokens::kImage) {}

  at::Tensor Forward(const at::Tensor& query, const at::Tensor& key_value,
                     const at::Tensor& key_bias, nn::Step& step) const override {
    const BandExchange& exchange = BandExchange::Of(step);
    std::vector<int64_t> rows;      // By band...
    std::vector<int64_t> channels;  // ...and those of its heads.
    for (int band = 0; band < exchange.bands().count(); ++band) {
      rows.push_back(exchange.PartOf(band).Of(tokens_, step.level).height);
      channels.push_back(Share(spec_.heads, band, exchange.bands().count()).count *
                         spec_.head_size);
    }
    const int64_t own = channels[exchange.rank()];
    at::Tensor heads = ToHeads(query, key_value, rows, channels, exchange);
    if (own > 0) {
      heads =
          inner_->Forward(heads.narrow(-1, 0, own), heads.narrow(-1, own, 2 * own), key_bias, step);
    }
    return ToTokens(heads, rows, channels, exchange);
  }

 private:
  // Returns [batch, all bands' rows, width, 3 * own channels]: Q, K and V of this rank's heads.
  static at::Tensor ToHeads(const at::Tensor& query, const at::Tensor& key_value,
                            at::IntArrayRef rows, at::IntArrayRef channels,
                            const BandExchange& exchange) {
    const int rank = exchange.rank();
    const auto make = [&](int64_t height, int band) {
      return query.new_empty({query.size(0), height, query.size(2), 3 * channels[band]});
    };
    at::Tensor heads = make(c10::sum_integers(rows), rank);
    const nn::Tensors receives = heads.split_with_sizes(rows, 1);
    const nn::Tensors halves = key_value.chunk(2, -1);
    const std::array sections = {query, halves[0], halves[1]};
    nn::Tensors sends;
    std::vector<kernels::Copy> copies;
    int64_t first = 0;
    for (int band = 0; band < std::ssize(rows); ++band) {
      sends.push_back(band == rank ? receives[rank] : make(rows[rank], band));
      const int64_t count = channels[band];
      for (int i = 0; i < 3 && count > 0; ++i)
        copies.push_back(
            {sends[band].narrow(-1, i * count, count), sections.at(i).narrow(-1, first, count)});
      first += count;
    }
    kernels::CopyAll(copies);
    exchange.AllToAll(sends, receives);
    return heads;
  }

  // heads: [batch, all bands' rows, width, own channels]. Returns this band's rows of all heads.
  static at::Tensor ToTokens(const at::Tensor& heads, at::IntArrayRef rows,
                             at::IntArrayRef channels, const BandExchange& exchange) {
    const int rank = exchange.rank();
    const auto make = [&](int64_t count) {
      return heads.new_empty({heads.size(0), rows[rank], heads.size(2), count});
    };
    const nn::Tensors sends = heads.split_with_sizes(rows, 1);
    at::Tensor tokens = make(c10::sum_integers(channels));
    const nn::Tensors places = tokens.split_with_sizes(channels, -1);
    nn::Tensors receives;
    std::vector<kernels::Copy> copies;
    for (int band = 0; band < std::ssize(rows); ++band) {
      receives.push_back(band == rank ? sends[rank] : make(channels[band]));
      if (channels[band] > 0) copies.push_back({places[band], receives[band]});
    }
    exchange.AllToAll(sends, receives);
    kernels::CopyAll(copies);
    return tokens;
  }

  std::unique_ptr<Attention> inner_;
  Spec spec_;
  Tokens tokens_;
};

}  // namespace

std::unique_ptr<nn::Attention> SequenceLayerFactory::MakeAttention(
    const nn::Attention::Spec& spec) const {
  std::unique_ptr<nn::Attention> attention = inner().MakeAttention(spec);
  if (!SpansBands(spec)) return attention;
  return std::make_unique<SequenceAttention>(std::move(attention), spec);
}

}  // namespace tessera::parallel
