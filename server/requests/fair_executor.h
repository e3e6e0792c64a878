#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "server/scheduler/scheduling_info.h"

namespace tessera::server {

// Four threads for the work on requests that is too slow for an I/O thread. A key's tasks of one
// priority run one at a time and in order, and keys take turns. Lower priorities never fill all the
// threads, nor does one key, so a long task of theirs holds up nobody. Thread-safe.
class FairExecutor {
 public:
  struct Owner {
    std::string key;
    Priority priority = Priority::kNormal;
    const void* call = nullptr;  // For Flush. A call may have one task waiting.
  };

  FairExecutor();
  // Waits for the tasks that run, and drops the others.
  ~FairExecutor();

  void Post(const Owner& owner, std::function<void()> task);
  // Runs the call's task here and now, if it is still waiting. For a call whose client has gone, so
  // that the task has nothing to do but to let go of what it holds.
  void Flush(const void* call);

 private:
  struct Task {
    const void* call;
    std::function<void()> run;
  };
  using Tasks = std::list<Task>;

  struct Level {
    // A key is here while it is in `turns` or has a task running, and never is both.
    std::map<std::string, Tasks> waiting;
    std::deque<std::string> turns;
    int running = 0;
  };

  void Run();
  // Null if no task may start.
  Level* NextLevel();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::array<Level, kPriorities> levels_;
  std::map<const void*, std::pair<Tasks*, Tasks::iterator>> by_call_;
  bool is_stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace tessera::server
