#include "server/runtime/event_loop.h"

#include <utility>

namespace tessera::server {

EventLoop::EventLoop() : thread_([this] { Run(); }) {}

EventLoop::~EventLoop() { Stop(); }

void EventLoop::PostAfter(absl::Duration delay, std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.emplace(Clock::now() + absl::ToChronoNanoseconds(delay), std::move(task));
  changed_.notify_one();
}

void EventLoop::Stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    changed_.notify_one();
  }
  if (thread_.joinable()) thread_.join();
}

void EventLoop::Run() {
  std::unique_lock lock(mutex_);
  for (;;) {
    if (!tasks_.empty() && tasks_.begin()->first <= Clock::now()) {
      auto next = tasks_.extract(tasks_.begin());
      lock.unlock();
      std::exchange(next.mapped(), nullptr)();
      lock.lock();
    } else if (stopping_) {
      return;
    } else if (tasks_.empty()) {
      changed_.wait(lock);
    } else {
      changed_.wait_until(lock, Clock::time_point(tasks_.begin()->first));
    }
  }
}

}  // namespace tessera::server
