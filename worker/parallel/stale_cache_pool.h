#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "worker/parallel/denoiser.h"
#include "worker/parallel/stale_cache.h"

namespace tessera::parallel {

// Where a row's stale values are.
struct StaleSlot {
  std::shared_ptr<StaleCache> cache;
  int64_t index = 0;  // In the cache's batch.
};

// Finds each batch of one network a stale cache. A cache lives as long as a row or a graph has it.
// The choice depends on nothing but those lives and the batches, so all bands choose alike.
class StaleCachePool {
 public:
  StaleCachePool(int band, comm::Codec codec) : band_(band), codec_(codec) {}

  // Returns a cache whose rows are the batch's, in order. Nothing is copied for a batch that is as
  // it was in its last step. Otherwise rows that move take their values along if `keeps_values`;
  // without that, a new cache has no buckets yet.
  std::shared_ptr<StaleCache> CacheFor(const Batch& batch, bool keeps_values);

 private:
  struct Entry {
    Extent extent;
    int64_t text_tokens = 0;  // Joint attention's keys and values include the text's.
    int64_t adapter_id = 0;   // An adapter may change the dtype of a layer's input.
    std::weak_ptr<StaleCache> cache;
    std::vector<std::weak_ptr<const StaleSlot>> slots;  // Expired where no row is.

    // How many of the batch's rows are in place already, or -1 if it cannot take the batch.
    int64_t Fit(const Batch& batch) const;
  };

  int band_;
  comm::Codec codec_;
  std::vector<Entry> entries_;
};

}  // namespace tessera::parallel
