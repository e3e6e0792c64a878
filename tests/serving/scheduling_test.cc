#include <future>

#include <gmock/gmock.h>

#include "common/net/grpc_status.h"
#include "tests/support/images.h"
#include "tests/support/test_server.h"

namespace tessera::testing {
namespace {

using ::testing::ElementsAre;

TEST(Scheduling, PreemptedImageIsTheOneThatItIsAlone) {
  const TestServer server(
      "--parallel cfg=2,pipeline=2,patch=2 --patch-mode stale_gn "
      "--warmup-steps 1 --max-batch 1");
  const v1::GenerateRequest request = Request("seed: 3 steps: 24 width: 64 height: 64");
  Reply alone = server.Generate(request);

  v1::GenerateRequest urgent = request;
  urgent.set_priority(v1::PRIORITY_HIGH);
  std::future<Reply> visitor;
  Reply preempted = server.Generate(request, [&](const v1::Progress& progress) {
    if (progress.completed_steps() == 3)
      visitor = std::async(std::launch::async, [&] { return server.Generate(urgent); });
  });
  Reply visit = visitor.get();
  EXPECT_EQ(preempted.files.at(0), alone.files.at(0));
  EXPECT_EQ(visit.files.at(0), alone.files.at(0));
  // The log is in the order that requests end.
  const std::string log = server.LogWith(preempted.summary.request_id());
  EXPECT_LT(log.find(visit.summary.request_id()), log.find(preempted.summary.request_id()));
}

TEST(Scheduling, GuidanceAndSizeMayChangeFromRequestToRequest) {
  const TestServer whole;
  const TestServer split("--parallel cfg=2");
  for (const char* settings : {"guidance: 7.5 width: 64", "guidance: 1 width: 72",
                               "guidance: 0 width: 40", "guidance: 7.5 width: 96"}) {
    const v1::GenerateRequest request =
        Request(std::string("seed: 1 steps: 3 height: 48 ") + settings);
    EXPECT_GT(Psnr(split.Generate(request).files[0], whole.Generate(request).files[0]), kSameImage);
  }
}

TEST(Scheduling, DeadlineFreesTheWorkers) {
  const TestServer server;
  const auto summary = Client({.address = server.address(), .timeout = absl::Seconds(1)})
                           .Generate(Request(kEndless), {});
  EXPECT_EQ(summary.status().code(), absl::StatusCode::kDeadlineExceeded);
  EXPECT_TRUE(Eventually([&] {
    return server.Metric("tessera_requests_total{model=\"postcard\",outcome=\"cancelled\"}") == 1;
  }));
  EXPECT_EQ(server.Metric("tessera_queued_images") + server.Metric("tessera_running_images"), 0);
}

TEST(Scheduling, OverloadIsRefusedWithAdvice) {
  for (const auto& [flags, message] :
       {std::pair("--max-queue 10",
                  "the queue is full: 63 jobs wait and the limit is 10; try again later"),
        {"--max-streams 1", "the limit of 1 open streams is reached; try again later"}}) {
    const TestServer server(std::string("--max-batch 1 ") + flags);
    const OpenCall call(server, Request(kEndless));
    ASSERT_TRUE(Eventually([&] { return server.Metric("tessera_queued_images") == 63; }));
    const absl::Status status = server.Generate(GoldenRequest("strip")).status;
    EXPECT_EQ(status.code(), absl::StatusCode::kResourceExhausted);
    EXPECT_EQ(status.message(), message);
    EXPECT_EQ(RetryDelayOf(status), absl::Seconds(1));
  }
}

TEST(Scheduling, PreviewsLeaveTheImageAsItIsInAnyLayout) {
  v1::GenerateRequest request = GoldenRequest("defaults");
  request.set_preview_interval(5);
  const Reply whole = TestServer().Generate(request);
  Reply split = TestServer("--parallel cfg=2,pipeline=2").Generate(request);
  EXPECT_GT(Psnr(split.files[0], GoldenImage("defaults")), kSameImage);
  std::vector<int> steps;
  for (const auto& [step, png] : whole.previews) {
    steps.push_back(step);
    EXPECT_GT(Psnr(png, split.previews[step]), kSameImage);
  }
  EXPECT_THAT(steps, ElementsAre(5, 10, 15));
}

}  // namespace
}  // namespace tessera::testing
