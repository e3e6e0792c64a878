#include "worker/engine/weight_store.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

namespace tessera::engine {
namespace {

using weights::Pages;
using weights::WeightSet;

// A block has the parked pieces and then the stowed ones. A region has the parked pieces, at the
// same offsets, and then the scratch.
struct SetOffsets {
  explicit SetOffsets(WeightSet& set) {
    // That of a tensor of its own, so that the libraries choose the same kernels.
    constexpr int64_t kAlignment = 512;
    const auto next = [](int64_t& end, int64_t bytes) {
      return std::exchange(end, end + (bytes + kAlignment - 1) / kAlignment * kAlignment);
    };
    for (const WeightSet::Piece& piece : set.parked())
      parked.push_back(next(parked_bytes, piece.bytes));
    block_bytes = region_bytes = parked_bytes;
    for (const WeightSet::Piece& piece : set.stowed())
      stowed.push_back(next(block_bytes, piece.bytes));
    for (const WeightSet::Scratch& piece : set.scratch())
      scratch.push_back(next(region_bytes, static_cast<int64_t>(piece.storage.nbytes())));
  }

  std::string ToString() const {
    return absl::StrCat(absl::StrJoin(parked, " "), ",", absl::StrJoin(stowed, " "), ",",
                        absl::StrJoin(scratch, " "), ",", parked_bytes, " ", block_bytes, " ",
                        region_bytes, ";");
  }

  std::vector<int64_t> parked, stowed, scratch;
  int64_t parked_bytes = 0;
  int64_t block_bytes = 0;
  int64_t region_bytes = 0;
};

// Each run of the set's values, with its offset in a block.
std::vector<std::pair<int64_t, Pages*>> ValuesOf(WeightSet& set, const SetOffsets& offsets) {
  std::vector<std::pair<int64_t, Pages*>> runs;
  const auto add = [&](int64_t offset, WeightSet::Piece& piece) {
    for (Pages& pages : piece.values)
      runs.emplace_back(std::exchange(offset, offset + pages.size()), &pages);
  };
  for (size_t i = 0; i < offsets.parked.size(); ++i) add(offsets.parked[i], set.parked()[i]);
  for (size_t i = 0; i < offsets.stowed.size(); ++i) add(offsets.stowed[i], set.stowed()[i]);
  return runs;
}

void PointAt(const c10::Storage& storage, std::byte* data) {
  storage.set_data_ptr_noswap(c10::DataPtr(data, storage.device()));
}

bool HasRegion(const WeightStore::Placement& model,
               const std::shared_ptr<WeightStore::Region>& region) {
  return std::ranges::count(model, region, &WeightStore::Part::region) > 0;
}

}  // namespace

struct WeightStore::Region {
  std::unique_ptr<WeightMemory::Range> range;
  int64_t bytes = 0;
  std::vector<std::function<void()>> on_lost;
  bool is_mapped = false;
  int64_t block = 0;  // The number of the one whose values it has, or 0.
};

struct WeightStore::Block {
  int64_t number = 0;
  int64_t parked_bytes = 0;
  std::string layout;
  Pages pages;
  std::shared_ptr<void> pin;
  std::shared_ptr<Region> own_region;  // For the components that do not take turns with others.
};

WeightStore::Sizes WeightStore::SizesOf(Sets& sets) {
  Sizes sizes;
  for (WeightSet& set : sets) {
    const SetOffsets offsets(set);
    sizes.device_bytes += offsets.region_bytes;
    sizes.host_bytes += offsets.block_bytes;
  }
  return sizes;
}

std::string WeightStore::LayoutOf(Sets& sets, size_t count) {
  std::string layout;
  for (size_t i = 0; i < count; ++i) layout += SetOffsets(sets[i]).ToString();
  return layout;
}

std::shared_ptr<WeightStore::Block> WeightStore::BlockFor(WeightSet& set) {
  const SetOffsets offsets(set);
  const std::string layout = offsets.ToString();
  const auto values = ValuesOf(set, offsets);
  std::erase_if(blocks_, [](const auto& known) { return known.expired(); });
  for (const std::weak_ptr<Block>& known : blocks_) {
    std::shared_ptr<Block> block = known.lock();
    const auto has = [&](const std::pair<int64_t, Pages*>& run) {
      const auto [offset, pages] = run;
      return std::memcmp(block->pages.data() + offset, pages->data(), pages->size()) == 0;
    };
    if (!block || block->layout != layout || !std::ranges::all_of(values, has)) continue;
    for (const auto& [offset, pages] : values) *pages = Pages();
    return block;
  }
  auto block = std::make_shared<Block>(
      Block{++blocks_made_, offsets.parked_bytes, layout, Pages(offsets.block_bytes)});
  for (const auto& [offset, pages] : values) {
    std::memcpy(block->pages.data() + offset, pages->data(), pages->size());
    *pages = Pages();  // At once, so that the host never has the model twice.
  }
  block->pin = memory_->Pin(block->pages.data(), block->pages.size());
  if (compares_) blocks_.push_back(block);
  return block;
}

std::shared_ptr<WeightStore::Region> WeightStore::NewRegion(WeightSet& set) {
  const int64_t bytes = SetOffsets(set).region_bytes;
  auto region =
      std::make_shared<Region>(Region{memory_->Reserve(std::max<int64_t>(1, bytes)), bytes});
  for (const WeightSet::Scratch& scratch : set.scratch()) {
    if (scratch.on_lost) region->on_lost.push_back(scratch.on_lost);
  }
  return region;
}

WeightStore::Placement WeightStore::Add(Sets& sets, size_t count, Regions& shared) {
  Placement placement;
  for (size_t i = 0; i < sets.size(); ++i) {
    WeightSet& set = sets[i];
    const SetOffsets offsets(set);
    if (i < count && i == shared.size()) shared.push_back(NewRegion(set));
    if (offsets.block_bytes + offsets.region_bytes == 0) continue;
    const std::shared_ptr<Block> block = BlockFor(set);
    if (i >= count && !block->own_region) block->own_region = NewRegion(set);
    const std::shared_ptr<Region>& region = i < count ? shared[i] : block->own_region;
    placement.push_back({block, region});

    std::byte* const data = region->range->data();
    for (size_t j = 0; j < offsets.parked.size(); ++j)
      PointAt(set.parked()[j].storage, data + offsets.parked[j]);
    for (size_t j = 0; j < offsets.scratch.size(); ++j)
      PointAt(set.scratch()[j].storage, data + offsets.scratch[j]);
    for (size_t j = 0; j < offsets.stowed.size(); ++j) {
      *set.stowed()[j].fetch = [this, block, first = offsets.stowed[j]](const at::Tensor& to) {
        memory_->Upload(static_cast<std::byte*>(to.data_ptr()), block->pages.data(), first,
                        static_cast<int64_t>(to.nbytes()));
      };
    }
  }
  return placement;
}

bool WeightStore::IsOnDevice(const Placement& model) {
  return std::ranges::all_of(
      model, [](const Part& part) { return part.region->block == part.block->number; });
}

int64_t WeightStore::BytesOf(const Placement& model) {
  std::set<const Region*> counted;
  int64_t bytes = 0;
  for (const Part& part : model)
    bytes += counted.insert(part.region.get()).second ? part.region->bytes : 0;
  return bytes;
}

int64_t WeightStore::HostBytesOf(const Placement& model) {
  int64_t bytes = 0;
  for (const Part& part : model) bytes += part.block->pages.size();
  return bytes;
}

void WeightStore::Bring(const Placement& model, int64_t budget) {
  int64_t kept_bytes = BytesOf(model);
  mapped_.remove_if([&](const std::shared_ptr<Region>& region) {
    if (HasRegion(model, region)) return true;  // It returns at the front.
    kept_bytes += region->bytes;
    if (kept_bytes > budget) Evict(*region);
    return !region->is_mapped;
  });
  for (const auto& [block, region] : model) {
    if (std::ranges::count(mapped_, region) > 0) continue;
    mapped_.push_front(region);
    if (!region->is_mapped) {
      region->range->Map();
      region->is_mapped = true;
      device_bytes_ += region->bytes;
    }
    if (std::exchange(region->block, block->number) == block->number) continue;
    memory_->Upload(region->range->data(), block->pages.data(), 0, block->parked_bytes);
    for (const std::function<void()>& on_lost : region->on_lost) on_lost();
  }
}

void WeightStore::KeepOnly(const std::vector<const Placement*>& models) {
  mapped_.remove_if([&](const std::shared_ptr<Region>& region) {
    const auto has = [&](const Placement* model) { return HasRegion(*model, region); };
    if (std::ranges::none_of(models, has)) Evict(*region);
    return !region->is_mapped;
  });
}

void WeightStore::Evict(Region& region) {
  region.range->Unmap();
  region.is_mapped = false;
  region.block = 0;
  device_bytes_ -= region.bytes;
}

}  // namespace tessera::engine
