#include "worker/parallel/band_exchange.h"

#include <algorithm>
#include <utility>

#include <c10/util/accumulate.h>

namespace tessera::parallel {
namespace {

const char* NameOf(Goods goods) {
  return goods == Goods::kHalo ? "conv" : goods == Goods::kMoments ? "group_norm" : "attention";
}

// Whether `mode` lets these goods be a step old.
bool MayBeStale(Goods goods, PatchMode mode) {
  if (goods != Goods::kMoments) return mode != PatchMode::kFullSync;
  return mode == PatchMode::kCorrectedAsyncGn || mode == PatchMode::kStaleGn;
}

}  // namespace

const Flats& TradeRecord::Open(size_t parcel) {
  auto& [flats, arrival, encoded_changes] = parcels_.at(parcel);
  arrival.Wait();
  for (const auto& [stream, change] : std::exchange(encoded_changes, {})) {
    at::Tensor& flat = flats.at(stream);
    flat = flat + codec_.Decode(change, flat.sizes(), flat.scalar_type());
  }
  return flats;
}

void Entrust(const std::shared_ptr<TradeRecord>& record, std::span<Row* const> rows) {
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    rows[i]->traded = record;
    rows[i]->traded_index = i;
  }
}

Flats OpenParcel(std::span<Row* const> rows, size_t parcel) {
  TradeRecord& first = *rows[0]->traded;
  bool same_batch = first.batch_size() == std::ssize(rows);
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    same_batch = same_batch && rows[i]->traded.get() == &first && rows[i]->traded_index == i;
  }
  Flats flats = first.Open(parcel);
  if (same_batch) return flats;

  for (auto& [stream, flat] : flats) {
    Tensors parts;
    for (const Row* row : rows) {
      parts.push_back(row->traded->Open(parcel).at(stream).narrow(0, row->traded_index, 1));
    }
    flat = at::cat(parts);
  }
  return flats;
}

BandExchange::BandExchange(std::span<Row* const> rows, const Bands& bands, Channels channels,
                           const Layout& layout)
    : rows_(rows),
      bands_(bands),
      channels_(channels),
      layout_(layout),
      mode_(PatchMode::kFullSync),
      codec_(layout.wire) {
  if (!layout.is_displaced()) return;
  if (!layout.IsWarmUp(rows[0]->step)) mode_ = layout.patch_mode;
  const bool is_read_next_step = std::any_of(
      rows.begin(), rows.end(), [&](const Row* row) { return !layout.IsWarmUp(row->step + 1); });
  if (is_read_next_step && mode_ != PatchMode::kNoSync) {
    record_ = std::make_shared<TradeRecord>(std::ssize(rows), codec_);
  }
}

Tensors BandExchange::Trade(const Offer& offer) {
  const comm::Codec exact(Wire::kNone);
  if (!layout_.is_displaced() || !MayBeStale(offer.goods, layout_.patch_mode)) {
    return TradeFresh(offer, offer.goods == Goods::kMoments ? exact : codec_);
  }
  // Warm-up is exact, so that the changes which follow it start from the truth.
  const bool fresh = mode_ == PatchMode::kFullSync;
  Tensors got = fresh ? TradeFresh(offer, exact) : ReadStale(offer);
  if (record_) {
    for (const auto& [to, tensor] : offer.gives) {
      pieces_[{offer.goods, rank(), to}].push_back(tensor.flatten(1));
    }
    for (size_t i = 0; fresh && i < got.size(); ++i) {
      const Offer::Request& request = offer.gets[i];
      if (request.from == rank()) continue;
      pieces_[{offer.goods, request.from, request.to}].push_back(got[i].flatten(1));
    }
  }
  if (++trades_in_parcel_ == layout_.comm_checkpoint) CloseParcel();
  return got;
}

Tensors BandExchange::TradeFresh(const Offer& offer, const comm::Codec& codec) {
  comm::Transfers sends;
  for (const auto& [to, tensor] : offer.gives) {
    AddSends({offer.goods, rank(), to}, codec.Encode(tensor), sends);
  }
  comm::Transfers receives;
  for (const Offer::Request& request : offer.gets) {
    if (request.from == rank()) continue;
    receives.push_back({request.from, codec.Buffer(request.shape, offer.options)});
  }
  channels_.urgent->Exchange(std::move(sends), receives).Wait();

  Tensors got;
  auto received = receives.begin();
  for (const Offer::Request& request : offer.gets) {
    got.push_back(request.from == rank() ? offer.gives.at(0).tensor
                                         : codec.Decode((received++)->tensor, request.shape,
                                                        offer.options.dtype().toScalarType()));
  }
  return got;
}

Tensors BandExchange::ReadStale(const Offer& offer) {
  if (trades_in_parcel_ == 0) previous_ = OpenParcel(rows_, parcel_);
  Tensors got;
  for (const auto& [from, to, shape] : offer.gets) {
    const Stream stream = {offer.goods, from, to};
    const int64_t values = c10::multiply_integers(shape.begin() + 1, shape.end());
    const int64_t first = std::exchange(read_so_far_[stream], read_so_far_[stream] + values);
    got.push_back(previous_.at(stream).narrow(1, first, values).view(shape));
  }
  return got;
}

void BandExchange::CloseParcel() {
  if (record_) {
    TradeRecord::Parcel parcel;
    for (const auto& [stream, pieces] : pieces_) parcel.flats[stream] = at::cat(pieces, 1);
    if (mode_ != PatchMode::kFullSync) Send(parcel);
    record_->Add(std::move(parcel));
  }
  ++parcel_;
  trades_in_parcel_ = 0;
  previous_.clear();
  read_so_far_.clear();
  pieces_.clear();
}

// With a lossy codec a band sends the change from what the others hold, and then holds the same
// as they do. So each step's rounding error is part of the next change, and never piles up.
void BandExchange::Send(TradeRecord::Parcel& parcel) const {
  comm::Transfers sends;
  comm::Transfers receives;
  for (const auto& [stream, previous] : previous_) {
    const bool is_own = stream.from == rank();
    at::Tensor& flat = parcel.flats[stream];
    at::Tensor payload;
    if (codec_.is_lossy() && stream.goods != Goods::kMoments) {
      payload = is_own ? codec_.EncodeChange(flat - previous)
                       : codec_.Buffer(previous.sizes(), previous.options());
      parcel.encoded_changes[stream] = payload;
      flat = previous;
    } else {
      if (!is_own) flat = at::empty(previous.sizes(), previous.options());
      payload = flat;
    }
    if (is_own) {
      AddSends(stream, payload, sends);
    } else {
      receives.push_back({stream.from, payload});
    }
  }
  parcel.arrival =
      channels_.background->Exchange(std::move(sends), std::move(receives), "async_send");
}

void BandExchange::AddSends(const Stream& stream, const at::Tensor& payload,
                            comm::Transfers& sends) const {
  for (int peer = 0; peer < bands_.count(); ++peer) {
    if (peer == rank() || (stream.to != peer && stream.to != Stream::kEveryone)) continue;
    sends.push_back({peer, payload, NameOf(stream.goods)});
  }
}

void BandExchange::Finish() {
  if (!record_) return;
  if (trades_in_parcel_ > 0) CloseParcel();
  Entrust(record_, rows_);
}

}  // namespace tessera::parallel
