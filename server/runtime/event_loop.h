#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <thread>

#include <absl/time/time.h>

namespace tessera::server {

// The one thread that owns the coordinator's state. Other threads reach that state by posting
// tasks, which run one at a time, in order, and must not block.
class EventLoop {
 public:
  EventLoop();
  ~EventLoop();

  void Post(std::function<void()> task) { PostAfter(absl::ZeroDuration(), std::move(task)); }
  void PostAfter(absl::Duration delay, std::function<void()> task);

  // Runs the tasks that are due, drops the others, and ends the thread.
  void Stop();

 private:
  using Clock = std::chrono::steady_clock;

  void Run();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::multimap<Clock::time_point, std::function<void()>> tasks_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace tessera::server
