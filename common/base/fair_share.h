#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace tessera {

// Divides a capacity, such as places in the queue or bytes of uploads, among API keys without
// taking back what has been granted: a key may hold no more than it leaves free. One busy key thus
// gets a half, n of them 1/(n+1) each, and a newcomer finds room (the dynamic threshold that
// switches use for a shared buffer). Not thread-safe.
class FairShare {
 public:
  // Unless `is_shared`, there is one caller, who may have it all.
  FairShare(int64_t capacity, bool is_shared) : capacity_(capacity), is_shared_(is_shared) {}

  // A key that holds nothing may have whatever is free, so that a large request can be served.
  bool HasRoom(const std::string& key, int64_t amount) const {
    const int64_t left = capacity_ - total_ - amount;
    return left >= 0 && (!is_shared_ || held(key) == 0 || held(key) + amount <= left);
  }

  // Records a grant, or with a negative `amount` a return. Checks nothing.
  void Add(const std::string& key, int64_t amount) {
    total_ += amount;
    held_[key] += amount;
    if (held_[key] == 0) held_.erase(key);
  }

  int64_t capacity() const { return capacity_; }
  int64_t total() const { return total_; }
  int64_t held(const std::string& key) const {
    const auto entry = held_.find(key);
    return entry == held_.end() ? 0 : entry->second;
  }

 private:
  int64_t capacity_;
  bool is_shared_;
  int64_t total_ = 0;
  std::map<std::string, int64_t> held_;
};

}  // namespace tessera
