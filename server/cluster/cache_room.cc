#include "server/cluster/cache_room.h"

#include <algorithm>
#include <utility>

namespace tessera::server {

CacheRoom FindCacheRoom(std::vector<CachedModel> cached, int64_t capacity, int64_t bytes) {
  std::ranges::sort(cached, {}, [](const CachedModel& model) {
    return std::pair(model.eviction, model.last_used);
  });
  // From the one most worth keeping, so that a small model stays if a large one has to go anyway.
  CacheRoom room;
  int64_t free = capacity - bytes;
  for (auto model = cached.rbegin(); model != cached.rend(); ++model) {
    if (model->bytes <= free) {
      free -= model->bytes;
    } else {
      room.eviction = std::max(room.eviction, model->eviction);
      room.victims.push_back(model->id);
    }
  }
  return room;
}

}  // namespace tessera::server
