#include "common/base/child_process.h"

#include <unistd.h>

#include <csignal>
#include <future>
#include <stdexcept>

#include <gtest/gtest.h>

namespace tessera {
namespace {

TEST(ChildProcess, TellsAStatusFromASignal) {
  const auto exit_of = [](const char* script) {
    return ChildProcess::Spawn({"/bin/sh", "-c", script}, {{"STATUS", "9"}}).value()->Await();
  };
  EXPECT_TRUE(exit_of("true").ok());
  EXPECT_EQ(exit_of("exit $STATUS"), Exit{.status = 9});
  EXPECT_EQ(exit_of("kill -9 $$"), Exit{.signal = 9});
  EXPECT_FALSE(ChildProcess::Spawn({"/no/such/program"}).ok());
}

TEST(ChildProcess, HasItsStatusThoughOurLauncherIgnoredChildren) {
  std::signal(SIGCHLD, SIG_IGN);
  EXPECT_EQ(ChildProcess::Spawn({"/bin/false"}).value()->Await(), Exit{.status = 1});
  std::signal(SIGCHLD, SIG_IGN);
  EXPECT_EQ(ChildProcess::Fork([] { return 2; }).value()->Await(), Exit{.status = 2});
}

TEST(ChildProcess, EndsWithItsObjectAndSaysSo) {
  std::promise<Exit> exit;
  auto child = ChildProcess::Spawn({"/bin/sleep", "60"}).value();
  child->OnExit([&](const Exit& how) { exit.set_value(how); });
  child.reset();
  EXPECT_EQ(exit.get_future().get(), Exit{.signal = SIGKILL});
}

TEST(ChildProcess, AForkThatThrowsOrStopsLeavesItsSiblingsAlone) {
  std::vector<std::unique_ptr<ChildProcess>> children;
  children.push_back(ChildProcess::Fork([] { return pause(); }).value());
  children.push_back(ChildProcess::Fork([]() -> int { throw std::runtime_error("no"); }).value());
  ASSERT_EQ(ChildProcess::AwaitAny(children), 1);
  EXPECT_EQ(children[1]->Await(), Exit{.status = 1});

  children[1] = ChildProcess::Fork([] { return raise(SIGSTOP); }).value();
  ASSERT_EQ(ChildProcess::AwaitAny(children), 1);
  EXPECT_EQ(children[1]->Await(), Exit{.signal = SIGKILL});

  children[0]->Signal(SIGTERM);
  EXPECT_EQ(children[0]->Await(), Exit{.signal = SIGTERM});
}

}  // namespace
}  // namespace tessera
