#include "worker/parallel/stale_cache_pool.h"

#include <algorithm>

namespace tessera::parallel {

int64_t StaleCachePool::Entry::Fit(const Batch& batch) const {
  if (extent != batch.extent || text_tokens != batch.text_tokens() ||
      adapter_id != batch.adapter_id() || slots.size() != batch.rows.size()) {
    return -1;
  }
  int64_t in_place = 0;
  for (size_t i = 0; i < slots.size(); ++i) {
    const std::shared_ptr<const StaleSlot> slot = slots[i].lock();
    if (!slot) continue;
    // Rows are copied in order, so one that is here may move only toward the front.
    if (std::ranges::count(batch.rows.first(i + 1), slot, &Row::stale) == 0) return -1;
    if (batch.rows[i]->stale == slot) ++in_place;
  }
  return in_place;
}

std::shared_ptr<StaleCache> StaleCachePool::CacheFor(const Batch& batch, bool keeps_values) {
  std::erase_if(entries_, [](const Entry& entry) { return entry.cache.expired(); });
  auto best =
      std::ranges::max_element(entries_, {}, [&](const Entry& entry) { return entry.Fit(batch); });
  std::shared_ptr<StaleCache> cache;
  if (best != entries_.end() && best->Fit(batch) >= 0) {
    cache = best->cache.lock();
  } else {
    cache = std::make_shared<StaleCache>(batch.size(), band_, codec_);
    if (keeps_values) cache->AddBucketsLike(*batch.rows[0]->stale->cache);
    best = entries_.insert(entries_.end(),
                           {batch.extent, batch.text_tokens(), batch.adapter_id(), cache});
    best->slots.resize(batch.rows.size());
  }

  for (int64_t i = 0; i < batch.size(); ++i) {
    std::shared_ptr<const StaleSlot>& slot = batch.rows[i]->stale;
    if (slot && slot->cache == cache && slot->index == i) continue;
    if (keeps_values) cache->CopyRow(i, *slot->cache, slot->index);
    slot = std::make_shared<StaleSlot>(StaleSlot{cache, i});
    best->slots[i] = slot;
  }
  return cache;
}

}  // namespace tessera::parallel
