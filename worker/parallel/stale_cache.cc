#include "worker/parallel/stale_cache.h"

#include <map>
#include <utility>

#include <c10/util/accumulate.h>

#include "worker/parallel/links.h"

namespace tessera::parallel {
namespace {

// {batch, n} of tensors that are joined along dimension 1.
std::vector<int64_t> JoinedSizes(const Tensors& parts) {
  int64_t values = 0;
  for (const at::Tensor& part : parts) values += part.size(1);
  return {parts[0].size(0), values};
}

}  // namespace

int64_t StaleCache::bytes() const {
  int64_t sum = 0;
  for (const Bucket& bucket : buckets_) {
    for (const at::Tensor& tensor : bucket.memory) sum += static_cast<int64_t>(tensor.nbytes());
  }
  return sum;
}

void StaleCache::AddBucket(std::vector<ExchangeShape> shapes, std::span<const Slots> values) {
  Bucket& bucket = buckets_.emplace_back();
  bucket.shapes = std::move(shapes);
  bucket.slots.resize(bucket.shapes.size());
  // In an order that all bands share, since sends match receives in order.
  std::map<std::pair<ExchangeKind, at::ScalarType>, std::vector<size_t>> alike;
  for (size_t i = 0; i < bucket.shapes.size(); ++i)
    alike[{bucket.shapes[i].kind, bucket.shapes[i].dtype}].push_back(i);
  for (const auto& [type, exchanges] : alike) {
    if (type.first == ExchangeKind::kKeysValues) {
      LayOutApart(bucket, exchanges, values);
    } else {
      LayOutEndToEnd(bucket, exchanges, values);
    }
  }
}

void StaleCache::AddBucketsLike(const StaleCache& other) {
  for (const Bucket& bucket : other.buckets_) AddBucket(bucket.shapes, {});
}

void StaleCache::LayOutApart(Bucket& bucket, const std::vector<size_t>& exchanges,
                             std::span<const Slots> values) const {
  for (const size_t i : exchanges) {
    bucket.slots[i] = values.empty() ? NewSlots(bucket.shapes[i], batch_size_) : values[i];
    bucket.memory.push_back(bucket.slots[i].whole);
  }
  const ExchangeShape& first = bucket.shapes[exchanges[0]];
  for (size_t piece = 0; piece < first.pieces.size(); ++piece) {
    Tensors parts;
    for (const size_t i : exchanges) parts.push_back(bucket.slots[i].pieces[piece].flatten(1));
    AddStream(bucket, first, first.pieces[piece].route, std::move(parts));
  }
}

void StaleCache::LayOutEndToEnd(Bucket& bucket, const std::vector<size_t>& exchanges,
                                std::span<const Slots> values) const {
  const ExchangeShape& first = bucket.shapes[exchanges[0]];
  const auto sizes_of = [&](size_t i, size_t piece) {
    return bucket.shapes[i].SizesOf(bucket.shapes[i].pieces[piece].rows);
  };
  // Cuts the last dimension of `flat` into each exchange's piece.
  const auto cut = [&](const at::Tensor& flat, size_t piece, const auto& take) {
    int64_t offset = 0;
    for (const size_t i : exchanges) {
      const std::vector<int64_t> sizes = sizes_of(i, piece);
      const int64_t count = c10::multiply_integers(sizes);
      take(i, flat.narrow(-1, offset, count).unflatten(-1, sizes));
      offset += count;
    }
  };
  const auto length_of = [&](size_t piece) {
    int64_t length = 0;
    for (const size_t i : exchanges) length += c10::multiply_integers(sizes_of(i, piece));
    return length;
  };

  Tensors flats;
  if (first.kind == ExchangeKind::kMoments) {
    const at::Tensor tables =
        at::empty({std::ssize(first.pieces), batch_size_, length_of(0)}, first.options());
    cut(tables, 0, [&](size_t i, const at::Tensor& table) { bucket.slots[i].whole = table; });
    flats = tables.unbind();
  } else {
    for (size_t piece = 0; piece < first.pieces.size(); ++piece)
      flats.push_back(at::empty({batch_size_, length_of(piece)}, first.options()));
  }
  for (size_t piece = 0; piece < flats.size(); ++piece) {
    cut(flats[piece], piece, [&](size_t i, const at::Tensor& slot) {
      bucket.slots[i].pieces.push_back(values.empty() ? slot : slot.copy_(values[i].pieces[piece]));
    });
    if (flats[piece].numel() == 0) continue;
    bucket.memory.push_back(flats[piece]);
    AddStream(bucket, first, first.pieces[piece].route, {flats[piece]});
  }
}

void StaleCache::AddStream(Bucket& bucket, const ExchangeShape& shape, Route route,
                           Tensors parts) const {
  Stream stream = {shape.kind, route, std::move(parts), shape.IsQuantisedBy(codec_)};
  if (stream.is_quantised && route.from == band_) {
    stream.delivered = at::empty(JoinedSizes(stream.parts), shape.options());
    bucket.memory.push_back(stream.delivered);
  }
  bucket.streams.push_back(std::move(stream));
}

const Slots& StaleCache::SlotsOf(size_t bucket, size_t exchange, const ExchangeShape& shape) const {
  const Bucket& holder = buckets_.at(bucket);
  TORCH_CHECK(exchange < holder.shapes.size() && holder.shapes[exchange] == shape, "exchange ",
              exchange, " of bucket ", bucket, " has another shape or dtype than in the last step");
  return holder.slots[exchange];
}

void StaleCache::MarkDelivered(size_t bucket) {
  for (Stream& stream : buckets_.at(bucket).streams) {
    if (stream.delivered.defined()) at::cat_out(stream.delivered, stream.parts, 1);
  }
}

// A quantised stream carries the change from what the others hold, and its sender then adds the
// same rounded change as they do. So each step's error is part of the next change, and never piles
// up.
void StaleCache::Send(size_t bucket, TransferGroup group) {
  for (Stream& stream : buckets_.at(bucket).streams) {
    const Tensors& parts = stream.parts;
    if (stream.is_quantised) {
      stream.change = group.Sends(stream.route)
                          ? codec_.EncodeChange((parts.size() == 1 ? parts[0] : at::cat(parts, 1)) -
                                                stream.delivered)
                          : codec_.Buffer(JoinedSizes(parts), parts[0].options());
      group.Add(stream.kind, stream.route, stream.change);
    } else if (stream.kind == ExchangeKind::kKeysValues) {
      group.AddStrided(stream.kind, stream.route, parts);
    } else {
      group.Add(stream.kind, stream.route, parts[0]);
    }
  }
  buckets_[bucket].arrival = group.Start(kBackgroundSend);
}

void StaleCache::Await(size_t bucket) {
  buckets_.at(bucket).arrival.Wait();
  for (Stream& stream : buckets_[bucket].streams) {
    if (!stream.change.defined()) continue;
    const at::Tensor change = codec_.Decode(
        std::exchange(stream.change, {}), JoinedSizes(stream.parts), stream.parts[0].scalar_type());
    const Tensors held = stream.delivered.defined() ? Tensors{stream.delivered} : stream.parts;
    std::vector<int64_t> lengths;
    for (const at::Tensor& part : held) lengths.push_back(part.size(1));
    at::_foreach_add_(held, change.split_with_sizes(lengths, 1));
  }
}

void StaleCache::AwaitAll() {
  for (size_t bucket = 0; bucket < buckets_.size(); ++bucket) Await(bucket);
}

void StaleCache::CopyRow(int64_t row, StaleCache& source, int64_t source_row) {
  AwaitAll();
  source.AwaitAll();
  for (size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    const Tensors& to = buckets_[bucket].memory;
    const Tensors& from = source.buckets_.at(bucket).memory;
    for (size_t i = 0; i < to.size(); ++i) to[i][row].copy_(from.at(i)[source_row]);
  }
}

}  // namespace tessera::parallel
