#pragma once

#include <utility>
#include <vector>

#include "worker/comm/timeline.h"
#include "worker/engine/device.h"

namespace tessera::engine {

// A timeline in the device's own time.
class MarkerTimeline final : public comm::Timeline {
 public:
  struct Entry {
    const char* name;
    MarkerPtr begin;
    MarkerPtr end;
  };

  explicit MarkerTimeline(Device& device) : device_(device) {}

  void Begin(const char* name) override {
    open_.push_back(entries_.size());
    entries_.push_back({name, device_.Mark()});
  }

  void End() override {
    entries_[open_.back()].end = device_.Mark();
    open_.pop_back();
  }

  // In the order that they began. None may be open.
  std::vector<Entry> Take() { return std::exchange(entries_, {}); }

 private:
  Device& device_;
  std::vector<Entry> entries_;
  std::vector<size_t> open_;
};

}  // namespace tessera::engine
