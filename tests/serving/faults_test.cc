#include <csignal>
#include <future>

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

#include "tests/support/held_address.h"
#include "tests/support/images.h"
#include "tests/support/test_server.h"

namespace tessera::testing {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::Truly;

// Calls `act` once, after the second step, and checks that progress never goes down.
std::function<void(const v1::Progress&)> Midway(const std::function<void()>& act) {
  return [act, completed = 0](const v1::Progress& progress) mutable {
    EXPECT_GE(progress.completed_steps(), completed);
    if (completed < 2 && progress.completed_steps() >= 2) act();
    completed = progress.completed_steps();
  };
}

TEST(Faults, RequestSurvivesAKilledOrFrozenWorker) {
  const TestServer server("--parallel cfg=2 --worker-timeout 3");
  int restarts = 0;
  for (const int signal : {SIGKILL, SIGSTOP}) {
    const std::vector<pid_t> workers = server.worker_pids();
    Reply reply =
        server.Generate(GoldenRequest("defaults"), Midway([&] { kill(workers[1], signal); }));
    ASSERT_TRUE(reply.status.ok()) << reply.status;
    EXPECT_GT(Psnr(reply.files[0], GoldenImage("defaults")), kSameImage);
    EXPECT_EQ(server.Metric("tessera_group_restarts_total"), ++restarts);
    EXPECT_THAT(workers, Each(Not(Truly(IsRunning))));
    EXPECT_THAT(server.worker_pids(), Each(Truly(IsRunning)));
  }
}

TEST(Faults, OnlyTheRequestThatDoesNotFitFails) {
  const TestServer server("--parallel pipeline=2 --max-memory 0.06");
  std::future<Reply> huge;
  Reply small =
      server.Generate(GoldenRequest("odd"), Midway([&] {
                        huge = std::async(std::launch::async, [&] {
                          return server.Generate(Request("width: 2048 height: 2048 steps: 1"));
                        });
                      }));
  EXPECT_GT(Psnr(small.files[0], GoldenImage("odd")), kSameImage);
  const absl::Status status = huge.get().status;
  EXPECT_EQ(status.code(), absl::StatusCode::kResourceExhausted);
  EXPECT_THAT(status.ToString(), HasSubstr("of a worker's memory"));
  EXPECT_EQ(server.Metric("tessera_group_restarts_total"), 0);
  EXPECT_GT(Psnr(server.Generate(GoldenRequest("odd")).files[0], GoldenImage("odd")), kSameImage);
}

TEST(Faults, AdmissionKeepsABurstWithinMemory) {
  const TestServer server("--max-memory 0.05 --max-batch 64");
  const Reply reply = server.Generate(Request("count: 32 steps: 4"));
  EXPECT_EQ(reply.files.size(), 32);
  EXPECT_EQ(server.Metric("tessera_group_restarts_total"), 0);
  EXPECT_GT(server.Metric("tessera_batch_size_images_sum"),
            server.Metric("tessera_batch_size_images_count"));
}

TEST(Faults, IdlingForLongerThanAnyTimeoutIsNone) {
  const TestServer server(
      "--parallel pipeline=2,patch=2 --patch-mode corrected_async_gn --warmup-steps 0 "
      "--step-timeout 3 --worker-timeout 3");
  const v1::GenerateRequest request = Request("seed: 1 steps: 3 width: 64 height: 64");
  const Reply before = server.Generate(request);
  std::this_thread::sleep_for(std::chrono::seconds(7));  // A transfer may take twice a step.
  EXPECT_EQ(server.Generate(request).files.at(0), before.files.at(0));
  EXPECT_EQ(server.Metric("tessera_group_restarts_total"), 0);
}

TEST(Faults, SigtermFinishesOpenRequestsAndTakesNoMore) {
  TestServer server;
  Reply reply = server.Generate(
      Request("steps: 100"), Midway([&] {
        kill(server.process().pid(), SIGTERM);
        EXPECT_TRUE(Eventually([&] { return server.HttpGet("/readyz").first == 503; }));
        kill(server.process().pid(), SIGTERM);  // As from `timeout`, which signals the group too.
        EXPECT_THAT(server.Generate(GoldenRequest("strip")).status.ToString(),
                    HasSubstr("is stopping"));
      }));
  EXPECT_EQ(reply.files.size(), 1) << reply.status;
  EXPECT_EQ(server.process().AwaitExit(), kExitedCleanly);
}

TEST(Faults, DrainingEndsAtItsTimeout) {
  TestServer server("--drain-timeout 0.2");
  const Reply reply =
      server.Generate(Request(kEndless), Midway([&] { kill(server.process().pid(), SIGTERM); }));
  EXPECT_EQ(reply.status.code(), absl::StatusCode::kUnavailable);
  EXPECT_EQ(server.process().AwaitExit(), kExitedCleanly);
}

TEST(Faults, ClientCarriesARequestOverToTheNextServer) {
  const HeldAddress held;
  const std::string& address = held.text();
  auto server = std::make_unique<TestServer>("--max-batch 1 --listen " + address);
  std::vector<uint64_t> seeds;
  int retries = 0;
  const auto on_image = [&](const v1::Image& image, const std::string& /*file*/) {
    seeds.push_back(image.seed());
    if (seeds.size() == 1) server.reset();
    return absl::OkStatus();
  };
  const auto on_retry = [&](const absl::Status& /*cause*/) {
    if (retries++ == 0) server = std::make_unique<TestServer>("--listen " + address);
  };
  const auto summary =
      Client({.address = address, .retry_for = absl::Minutes(1)})
          .Generate(Request("count: 3 steps: 30"), {.on_image = on_image, .on_retry = on_retry});
  ASSERT_TRUE(summary.ok()) << summary.status();
  EXPECT_GT(retries, 0);
  EXPECT_THAT(seeds, ::testing::UnorderedElementsAre(seeds[0], seeds[0] + 1, seeds[0] + 2));
}

}  // namespace
}  // namespace tessera::testing
