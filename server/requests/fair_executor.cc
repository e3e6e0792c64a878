#include "server/requests/fair_executor.h"

#include <utility>

namespace tessera::server {
namespace {

// By priority, from the lowest.
constexpr std::array<int, kPriorities> kMostRunning = {1, 2, 2};
constexpr int kExecutorThreads = kMostRunning[0] + kMostRunning[1] + 1;

}  // namespace

FairExecutor::FairExecutor() {
  threads_.reserve(kExecutorThreads);
  for (int i = 0; i < kExecutorThreads; ++i) threads_.emplace_back([this] { Run(); });
}

FairExecutor::~FairExecutor() {
  const std::lock_guard lock(mutex_);
  is_stopping_ = true;
  changed_.notify_all();
}

void FairExecutor::Post(const Owner& owner, std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  Level& level = levels_[static_cast<size_t>(owner.priority)];
  const auto [entry, is_new] = level.waiting.try_emplace(owner.key);
  Tasks& tasks = entry->second;
  const auto place = tasks.insert(tasks.end(), {owner.call, std::move(task)});
  if (owner.call != nullptr) by_call_[owner.call] = {&tasks, place};
  if (!is_new) return;
  level.turns.push_back(owner.key);
  changed_.notify_one();
}

void FairExecutor::Flush(const void* call) {
  std::unique_lock lock(mutex_);
  const auto entry = by_call_.extract(call);
  if (!entry) return;
  const auto [tasks, place] = entry.mapped();
  const std::function<void()> task = std::move(place->run);
  tasks->erase(place);
  lock.unlock();
  task();
}

FairExecutor::Level* FairExecutor::NextLevel() {
  for (int priority = kPriorities - 1; priority >= 0; --priority) {
    Level& level = levels_[priority];
    if (!level.turns.empty() && level.running < kMostRunning[priority]) return &level;
  }
  return nullptr;
}

void FairExecutor::Run() {
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [&] { return is_stopping_ || NextLevel() != nullptr; });
    if (is_stopping_) return;
    Level& level = *NextLevel();
    const std::string key = std::move(level.turns.front());
    level.turns.pop_front();
    Tasks& tasks = level.waiting.at(key);
    if (!tasks.empty()) {
      Task task = std::move(tasks.front());
      tasks.pop_front();
      by_call_.erase(task.call);
      ++level.running;
      if (NextLevel() != nullptr) changed_.notify_one();
      lock.unlock();
      std::exchange(task.run, nullptr)();
      lock.lock();
      --level.running;
    }
    if (tasks.empty()) {
      level.waiting.erase(key);
    } else {
      level.turns.push_back(key);
    }
  }
}

}  // namespace tessera::server
