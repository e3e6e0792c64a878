#pragma once

#include <functional>
#include <thread>
#include <utility>

#include "common/base/blocking_queue.h"

namespace tessera {

// A thread that runs tasks in the order posted. Destruction waits for those already posted.
class SerialExecutor {
 public:
  SerialExecutor()
      : thread_([this] {
          while (const auto task = tasks_.Pop()) (*task)();
        }) {}
  ~SerialExecutor() { tasks_.Close(); }

  void Post(std::function<void()> task) { tasks_.Push(std::move(task)); }

 private:
  BlockingQueue<std::function<void()>> tasks_;
  std::jthread thread_;
};

}  // namespace tessera
