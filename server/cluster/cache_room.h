// Which models leave a worker's host memory so that another can come.
#pragma once

#include <cstdint>
#include <vector>

#include <absl/time/time.h>

#include "server/scheduler/scheduling_info.h"

namespace tessera::server {

// What it takes for a model to leave, the least first.
enum class Eviction : uint8_t {
  kNone,
  kIdle,      // Nothing needs it.
  kUnderWay,  // It is being drained.
  kDrain,     // Its running jobs must end, and its others will wait.
  kNotYet,    // It has yet to have its turn.
};

struct CachedModel {
  ModelId id = 0;
  int64_t bytes = 0;
  Eviction eviction = Eviction::kIdle;
  absl::Time last_used;
};

struct CacheRoom {
  Eviction eviction = Eviction::kNone;  // The most that a victim takes.
  std::vector<ModelId> victims;
};

// Takes the easiest victims, and among equals the least recently used. Any model fits alone.
CacheRoom FindCacheRoom(std::vector<CachedModel> cached, int64_t capacity, int64_t bytes);

}  // namespace tessera::server
