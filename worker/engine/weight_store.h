#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "worker/engine/weight_memory.h"
#include "worker/weights/weight_set.h"

namespace tessera::engine {

// Keeps several models' weights in host memory, and those in use on the device.
//
// Each component's values lie in one *block* of host memory, which all components with the same
// values share. Its layers point into a *region* of the device, whose addresses never change:
// eviction takes only the memory behind them. So no tensor and no graph is ever made invalid, and
// ranks need not agree on what they hold.
class WeightStore {
 public:
  struct Block;
  struct Region;
  using Sets = std::deque<weights::WeightSet>;  // That park.
  using Regions = std::vector<std::shared_ptr<Region>>;

  // What must be where for a model to run.
  struct Part {
    std::shared_ptr<const Block> block;
    std::shared_ptr<Region> region;
  };
  using Placement = std::vector<Part>;

  struct Sizes {
    int64_t device_bytes = 0;
    int64_t host_bytes = 0;
  };

  // Without `compares`, no two components count as having the same values.
  WeightStore(std::unique_ptr<WeightMemory> memory, bool compares)
      : memory_(std::move(memory)), compares_(compares) {}

  WeightMemory& memory() const { return *memory_; }

  // If they shared nothing.
  static Sizes SizesOf(Sets& sets);
  // Equal for sets whose first `count` can take turns in the same regions.
  static std::string LayoutOf(Sets& sets, size_t count);

  // Takes the sets' values, and points their placeholders into regions. The first `count` take
  // turns in `shared`, which is filled if it is empty. Call it from one thread at a time.
  Placement Add(Sets& sets, size_t count, Regions& shared);

  // The rest is for the thread that issues the device's work.

  static bool IsOnDevice(const Placement& model);
  // Of its regions, and of its blocks.
  static int64_t BytesOf(const Placement& model);
  static int64_t HostBytesOf(const Placement& model);
  // Queues the copies of what the device lacks. To keep within `budget` bytes, it first evicts the
  // least recently used regions of other models.
  void Bring(const Placement& model, int64_t budget);
  // Evicts every region that none of these models has.
  void KeepOnly(const std::vector<const Placement*>& models);
  int64_t device_bytes() const { return device_bytes_; }

 private:
  std::shared_ptr<Block> BlockFor(weights::WeightSet& set);
  std::shared_ptr<Region> NewRegion(weights::WeightSet& set);
  void Evict(Region& region);

  std::unique_ptr<WeightMemory> memory_;
  bool compares_;
  // Of Add's thread.
  std::list<std::weak_ptr<Block>> blocks_;
  int64_t blocks_made_ = 0;
  // Of the device's.
  std::list<std::shared_ptr<Region>> mapped_;  // The most recently used first.
  int64_t device_bytes_ = 0;
};

}  // namespace tessera::engine
