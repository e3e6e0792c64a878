#include "server/requests/fair_executor.h"

#include <future>

#include <gmock/gmock.h>

#include "common/base/blocking_queue.h"

namespace tessera::server {
namespace {

class FairExecutorTest : public ::testing::Test {
 protected:
  // Reports its start, and then lasts until the test ends or the result is let go.
  std::shared_ptr<void> PostSlow(const std::string& key, Priority priority) {
    auto hold = std::make_shared<std::promise<void>>();
    executor.Post({key, priority}, [this, key, end = hold->get_future().share()] {
      started.Push(key);
      end.wait();
    });
    return hold;
  }

  void PostQuick(const std::string& name, const FairExecutor::Owner& owner) {
    executor.Post(owner, [this, name] { started.Push(name); });
  }

  BlockingQueue<std::string> started;
  FairExecutor executor;
};

TEST_F(FairExecutorTest, KeysTakeTurns) {
  auto slow = PostSlow("a", Priority::kLow);
  ASSERT_EQ(started.Pop(), "a");
  for (const std::string name : {"a1", "a2", "a3", "b1", "b2", "c1"})
    PostQuick(name, {name.substr(0, 1), Priority::kLow});
  slow.reset();
  for (const char* name : {"b1", "c1", "a1", "b2", "a2", "a3"}) EXPECT_EQ(started.Pop(), name);
}

TEST_F(FairExecutorTest, LowerPrioritiesLeaveAThread) {
  std::vector<std::shared_ptr<void>> slow;
  for (const char* key : {"a", "b", "c", "d"}) {
    for (const Priority priority : {Priority::kLow, Priority::kNormal})
      slow.push_back(PostSlow(key, priority));
  }
  for (int running = 0; running < 3; ++running) started.Pop();
  PostQuick("high", {"a", Priority::kHigh});
  EXPECT_EQ(started.Pop(), "high");
}

TEST_F(FairExecutorTest, FlushRunsAWaitingTaskOnce) {
  auto slow = PostSlow("a", Priority::kNormal);
  ASSERT_EQ(started.Pop(), "a");
  PostQuick("gone", {"a", Priority::kNormal, this});
  PostQuick("next", {"a"});
  executor.Flush(this);
  executor.Flush(this);
  EXPECT_EQ(started.Pop(), "gone");
  slow.reset();
  EXPECT_EQ(started.Pop(), "next");
}

}  // namespace
}  // namespace tessera::server
