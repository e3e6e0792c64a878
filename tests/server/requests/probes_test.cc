#include "server/requests/probes.h"

#include <atomic>
#include <future>

#include <gmock/gmock.h>

#include "tests/support/eventually.h"

namespace tessera::server {
namespace {

Probes::Health HealthOf(Probes& probes) {
  const auto health = std::make_shared<std::promise<Probes::Health>>();
  std::future<Probes::Health> answer = health->get_future();
  probes.Check([health](const Probes::Health& found) {
    health->set_value(found);
    return false;
  });
  return answer.get();
}

TEST(Probes, FailWhileTheLoopIsStuck) {
  EventLoop loop;
  Probes probes(
      loop, [] { return absl::UnavailableError("loading"); }, absl::Milliseconds(50));
  std::promise<void> is_stuck;
  std::promise<void> release;
  loop.Post([&, end = release.get_future().share()] {
    is_stuck.set_value();
    end.wait();
  });
  is_stuck.get_future().wait();
  const Probes::Health stuck = HealthOf(probes);
  EXPECT_THAT(stuck.liveness.ToString(), ::testing::HasSubstr("stuck"));
  EXPECT_EQ(stuck.readiness, stuck.liveness);

  release.set_value();
  EXPECT_TRUE(testing::Eventually([&] {
    const Probes::Health health = HealthOf(probes);
    return health.liveness.ok() && health.readiness.message() == "loading";
  }));
}

TEST(Probes, PassTheTasksThatWait) {
  std::atomic<bool> is_answered = false;
  EventLoop loop;
  Probes probes(loop, absl::OkStatus, absl::Seconds(10));
  for (int task = 0; task < 2000; ++task) {  // Twice its patience.
    loop.Post([&] {
      if (!is_answered) std::this_thread::sleep_for(std::chrono::milliseconds(10));
    });
  }
  EXPECT_EQ(HealthOf(probes).readiness, absl::OkStatus());
  is_answered = true;
}

}  // namespace
}  // namespace tessera::server
