#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "worker/parallel/exchange_slots.h"
#include "worker/parallel/replay.h"

namespace tessera::parallel {

// What the bands of one batch last exchanged, in slots that never move: layers read and write them,
// transfers go straight from and into them, and so a graph may use them in place.
//
// A bucket is some consecutive exchanges that travel as one group. Its halos lie end to end for
// each route, as do its moments. Each attention layer has a buffer for the whole image's K/V.
class StaleCache final : public GraphState {
 public:
  StaleCache(int64_t batch_size, int band, comm::Codec codec)
      : batch_size_(batch_size), band_(band), codec_(codec) {}

  int64_t bytes() const override;
  size_t buckets() const { return buckets_.size(); }

  // `values` are what the slots start with, from NewSlots; none leaves them uninitialised.
  void AddBucket(std::vector<ExchangeShape> shapes, std::span<const Slots> values);
  // Adds the buckets of a cache of any batch size.
  void AddBucketsLike(const StaleCache& other);
  // Throws unless that exchange of the bucket has this shape.
  const Slots& SlotsOf(size_t bucket, size_t exchange, const ExchangeShape& shape) const;

  // Notes that the other bands hold exactly what is in this band's own slots.
  void MarkDelivered(size_t bucket);
  // Starts sending this band's slots and overwriting the others'. Leave them alone until Await.
  void Send(size_t bucket, TransferGroup group);
  // Does nothing if nothing is under way.
  void Await(size_t bucket);
  void AwaitAll();

  // `source` has the same buckets, and may be this cache.
  void CopyRow(int64_t row, StaleCache& source, int64_t source_row);

 private:
  // All of a bucket's values of one kind and dtype on one route.
  struct Stream {
    ExchangeKind kind;
    Route route;
    Tensors parts;  // Each [batch, n].
    bool is_quantised = false;
    at::Tensor delivered;  // Of this band's quantised streams: the parts as the others hold them.
    at::Tensor change;     // Encoded, while it is under way.
  };

  struct Bucket {
    std::vector<ExchangeShape> shapes;
    std::vector<Slots> slots;
    std::vector<Stream> streams;
    Tensors memory;  // All of it, with the batch as dimension 0.
    comm::Pending arrival;
  };

  // Each lays out the `exchanges` of a bucket, which have one kind and dtype.
  void LayOutApart(Bucket& bucket, const std::vector<size_t>& exchanges,
                   std::span<const Slots> values) const;
  void LayOutEndToEnd(Bucket& bucket, const std::vector<size_t>& exchanges,
                      std::span<const Slots> values) const;
  void AddStream(Bucket& bucket, const ExchangeShape& shape, Route route, Tensors parts) const;

  int64_t batch_size_;
  int band_;
  comm::Codec codec_;
  std::vector<Bucket> buckets_;
};

}  // namespace tessera::parallel
