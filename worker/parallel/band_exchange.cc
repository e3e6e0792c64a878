#include "worker/parallel/band_exchange.h"

#include <array>
#include <utility>

#include "worker/kernels/ops.h"

namespace tessera::parallel {
namespace {

// Whether `mode` lets these values be a step old.
bool MayBeStale(ExchangeKind kind, PatchMode mode) {
  if (kind != ExchangeKind::kMoments) return mode != PatchMode::kFullSync;
  return mode == PatchMode::kCorrectedAsyncGn || mode == PatchMode::kStaleGn;
}

// With no pieces yet. x: [batch, rows, width, channels].
ExchangeShape ShapeOfRows(ExchangeKind kind, const at::Tensor& x) {
  return {kind, x.scalar_type(), x.device(), x.sizes().slice(2).vec()};
}

}  // namespace

BandExchange::BandExchange(const Bands& bands, Channels channels, const Layout& layout,
                           const Displacement& displacement, int64_t text_tokens)
    : bands_(bands),
      text_tokens_(text_tokens),
      channels_(channels),
      layout_(layout),
      displacement_(displacement),
      mode_(layout.is_displaced() && !displacement.is_warm_up ? layout.patch_mode
                                                              : PatchMode::kFullSync) {
  if (mode_ == PatchMode::kFullSync) return;
  const size_t buckets = displacement.cache->buckets();
  first_deferred_bucket_ = displacement.is_self_contained ? buckets / 2 : buckets;
  // Straight after warm-up this sends what the others have already. So one graph serves all
  // displaced steps, and rows at any of them may share a batch.
  for (size_t bucket = first_deferred_bucket_; bucket < buckets; ++bucket) SendBucket(bucket);
}

bool BandExchange::IsFresh(ExchangeKind kind) const { return !MayBeStale(kind, mode_); }

bool BandExchange::IsCached(ExchangeKind kind) const {
  return layout_.is_displaced() && MayBeStale(kind, layout_.patch_mode);
}

BandExchange::Halos BandExchange::ExchangeHalos(const at::Tensor& x, int64_t above, int64_t below) {
  const int band = rank();
  const bool is_top = band == 0;
  const bool is_bottom = band + 1 == bands_.count();
  const int64_t rows_up = is_top ? 0 : below;
  const int64_t rows_down = is_bottom ? 0 : above;
  ExchangeShape shape = ShapeOfRows(ExchangeKind::kHalo, x);
  shape.pieces = {{{band - 1, band}, is_top ? 0 : above},
                  {{band + 1, band}, is_bottom ? 0 : below},
                  {{band, band - 1}, rows_up},
                  {{band, band + 1}, rows_down}};
  const Tensors slots = NextSlots(shape, x.size(0)).pieces;
  if (IsFresh(shape.kind)) {
    ExchangeNow(shape, {slots[0], slots[1], x.narrow(1, 0, rows_up),
                        x.narrow(1, x.size(1) - rows_down, rows_down)});
  }
  if (!IsCached(shape.kind)) return {slots[0], slots[1]};
  return {slots[0], slots[1], slots[2], slots[3]};
}

at::Tensor BandExchange::ExchangeKeysValues(const at::Tensor& own, int level, Tokens tokens) {
  ExchangeShape shape = ShapeOfRows(ExchangeKind::kKeysValues, own);
  for (int band = 0; band < bands_.count(); ++band)
    shape.pieces.push_back({{band}, PartOf(band).Of(tokens, level).height});
  const Slots slots = NextSlots(shape, own.size(0));
  kernels::CopyAll(std::array{kernels::Copy{slots.pieces[rank()], own}});
  if (IsFresh(shape.kind)) ExchangeNow(shape, slots.pieces);
  return slots.whole;
}

ExchangeShape BandExchange::MomentsShape(at::Device device, int64_t groups) const {
  ExchangeShape shape = {ExchangeKind::kMoments, at::kFloat, device, {groups}};
  for (int band = 0; band < bands_.count(); ++band) shape.pieces.push_back({{band}, 2});
  return shape;
}

at::Tensor BandExchange::MomentTable(const at::Tensor& x, int64_t groups) {
  return NextSlots(MomentsShape(x.device(), groups), x.size(0)).whole;
}

void BandExchange::ExchangeMoments(const at::Tensor& table) {
  ExchangeNow(MomentsShape(table.device(), table.size(3)), table.unbind());
}

void BandExchange::AllToAll(const Tensors& sends, const Tensors& receives) const {
  const comm::Codec codec(layout_.wire);
  if (!codec.is_lossy()) return channels_.urgent->AllToAll(sends, receives, "attention");
  Tensors encoded(sends.size());
  Tensors arrived(sends.size());
  for (int band = 0; band < bands_.count(); ++band) {
    if (band == rank()) continue;
    encoded[band] = codec.Encode(sends[band].contiguous());
    arrived[band] = codec.Buffer(receives[band].sizes(), receives[band].options());
  }
  channels_.urgent->AllToAll(encoded, arrived, "attention");
  std::vector<kernels::Copy> decoded;
  for (int band = 0; band < bands_.count(); ++band) {
    const at::Tensor& to = receives[band];
    if (band != rank() && to.numel() > 0)
      decoded.push_back({to, codec.Decode(arrived[band], to.sizes(), to.scalar_type())});
  }
  kernels::CopyAll(decoded);
}

at::Tensor BandExchange::ShareOut(int64_t count, const Columns& make) const {
  constexpr int64_t kAlignment = 8;  // Of a rank's columns, as a GPU's products need it.
  if (layout_.mesh.sequence == 1 || count % (kAlignment * bands_.count()) != 0)
    return make(0, count);
  const int64_t each = count / bands_.count();
  const at::Tensor own = make(each * rank(), each);
  at::Tensor whole = own.new_empty({own.size(0), count});
  const Tensors parts = whole.split(each, 1);
  kernels::CopyAll(std::array{kernels::Copy{parts[rank()], own}});
  channels_.urgent->AllToAll(Tensors(parts.size(), own), parts, "modulation");
  return whole;
}

Slots BandExchange::NextSlots(const ExchangeShape& shape, int64_t batch_size) {
  if (!IsCached(shape.kind)) return NewSlots(shape, batch_size);
  if (exchanges_in_bucket_ == layout_.comm_checkpoint) CloseBucket();
  StaleCache& cache = *displacement_.cache;
  const int exchange = exchanges_in_bucket_++;
  if (displacement_.is_warm_up && bucket_ == cache.buckets()) {
    new_shapes_.push_back(shape);
    return new_slots_.emplace_back(NewSlots(shape, batch_size));
  }
  if (exchange == 0) cache.Await(bucket_);
  return cache.SlotsOf(bucket_, exchange, shape);
}

void BandExchange::ExchangeNow(const ExchangeShape& shape, const Tensors& pieces) const {
  // Warm-up is exact, so that the changes which follow it start from the truth.
  const comm::Codec codec(layout_.is_displaced() ? Wire::kNone : layout_.wire);
  const bool has_dense_slots = !IsCached(shape.kind) && shape.kind != ExchangeKind::kKeysValues;
  TransferGroup group(*channels_.urgent, bands_.count());
  std::vector<std::pair<at::Tensor, at::Tensor>> to_decode;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const at::Tensor& piece = pieces[i];
    const Route route = shape.pieces[i].route;
    if (piece.numel() == 0) continue;
    if (!shape.IsQuantisedBy(codec)) {
      has_dense_slots ? group.Add(shape.kind, route, piece)
                      : group.AddStrided(shape.kind, route, {piece});
    } else if (group.Sends(route)) {
      group.Add(shape.kind, route, codec.Encode(piece.contiguous()));
    } else {
      to_decode.emplace_back(piece, codec.Buffer(piece.sizes(), piece.options()));
      group.Add(shape.kind, route, to_decode.back().second);
    }
  }
  group.Start("send").Wait();
  for (const auto& [piece, encoded] : to_decode)
    piece.copy_(codec.Decode(encoded, piece.sizes(), shape.dtype));
}

void BandExchange::CloseBucket() {
  StaleCache& cache = *displacement_.cache;
  if (!new_shapes_.empty())
    cache.AddBucket(std::exchange(new_shapes_, {}), std::exchange(new_slots_, {}));
  if (displacement_.is_warm_up) {
    cache.MarkDelivered(bucket_);
  } else if (bucket_ < first_deferred_bucket_) {
    SendBucket(bucket_);
  }
  ++bucket_;
  exchanges_in_bucket_ = 0;
}

void BandExchange::SendBucket(size_t bucket) const {
  if (mode_ != PatchMode::kNoSync)
    displacement_.cache->Send(bucket, {*channels_.background, bands_.count()});
}

void BandExchange::Finish() {
  if (!layout_.is_displaced()) return;
  if (exchanges_in_bucket_ > 0) CloseBucket();
  if (displacement_.is_self_contained) displacement_.cache->AwaitAll();
}

}  // namespace tessera::parallel
