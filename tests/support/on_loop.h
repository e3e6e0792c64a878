#pragma once

#include <future>
#include <memory>
#include <type_traits>

#include "server/runtime/event_loop.h"

namespace tessera::testing {

// Runs the task on the loop, and waits for its result.
template <typename Task>
std::invoke_result_t<Task> RunOn(server::EventLoop& loop, Task task) {
  const auto packaged = std::make_shared<std::packaged_task<std::invoke_result_t<Task>()>>(task);
  auto result = packaged->get_future();
  loop.Post([packaged] { (*packaged)(); });
  return result.get();
}

}  // namespace tessera::testing
