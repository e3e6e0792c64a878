#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <utility>

namespace tessera {

// One rank's copy of what the ranks of its group have set in order to find each other.
// Thread-safe.
class Store {
 public:
  using Broadcast = std::function<void(const std::string& key, const std::string& value)>;

  // `broadcast` must lead to a call of Deliver on every rank's store, this one's too.
  explicit Store(Broadcast broadcast) : broadcast_(std::move(broadcast)) {}

  void Set(const std::string& key, const std::string& value) const { broadcast_(key, value); }

  void Deliver(const std::string& key, const std::string& value) {
    const std::lock_guard lock(mutex_);
    entries_[key] = value;
    changed_.notify_all();
  }

  bool Has(const std::string& key) {
    const std::lock_guard lock(mutex_);
    return entries_.contains(key);
  }

  // Waits without limit: it is for the coordinator to give up on a group that does not start.
  std::string Get(const std::string& key) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return entries_.contains(key); });
    return entries_.at(key);
  }

 private:
  const Broadcast broadcast_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, std::string> entries_;
};

}  // namespace tessera
