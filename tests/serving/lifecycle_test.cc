#include <algorithm>
#include <csignal>
#include <future>

#include <gmock/gmock.h>
#include <grpcpp/grpcpp.h>

#include "tests/support/pictures.h"
#include "tests/support/test_server.h"

namespace tessera::testing {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::Truly;

// Minutes of work, which no test waits for.
const char* const kEndless = "steps: 1000 count: 64 width: 256 height: 256";

// A call that is left unread.
class OpenCall {
 public:
  OpenCall(const TestServer& server, const v1::GenerateRequest& request)
      : stub_(v1::Inference::NewStub(
            grpc::CreateChannel(server.address(), grpc::InsecureChannelCredentials()))),
        stream_(stub_->Generate(&context_, request)) {}

  void Cancel() { context_.TryCancel(); }

 private:
  grpc::ClientContext context_;
  std::unique_ptr<v1::Inference::Stub> stub_;
  std::unique_ptr<grpc::ClientReader<v1::GenerateResponse>> stream_;
};

TEST(Lifecycle, CtrlCEndsRequestsAndLeavesNothingBehind) {
  TestServer server("--parallel cfg=2");
  const std::vector<pid_t> workers = server.worker_pids();
  ASSERT_EQ(workers.size(), 2);
  ASSERT_THAT(workers, Each(Truly(IsRunning)));

  const Reply reply = server.Generate(Request(kEndless), [&](const v1::Progress& progress) {
    if (progress.completed_steps() > 0) kill(server.process().pid(), SIGINT);
  });
  EXPECT_EQ(reply.status.code(), absl::StatusCode::kUnavailable);
  EXPECT_EQ(server.process().AwaitExit(), kExitedCleanly);
  EXPECT_THAT(workers, Each(Not(Truly(IsRunning))));
  EXPECT_FALSE(std::filesystem::exists(server.ready_file()));
}

TEST(Lifecycle, WorkersDoNotOutliveAKilledCoordinator) {
  TestServer server("--parallel pipeline=2");
  const std::vector<pid_t> workers = server.worker_pids();
  kill(server.process().pid(), SIGKILL);
  server.process().AwaitExit();
  EXPECT_TRUE(Eventually([&] { return std::none_of(workers.begin(), workers.end(), IsRunning); }));
}

TEST(Lifecycle, RequestSurvivesAKilledWorker) {
  const TestServer server("--parallel cfg=2");
  const std::vector<pid_t> first_workers = server.worker_pids();
  bool killed = false;
  int completed = 0;
  Reply reply = server.Generate(GoldenRequest("defaults"), [&](const v1::Progress& progress) {
    EXPECT_GE(progress.completed_steps(), std::exchange(completed, progress.completed_steps()));
    if (completed >= 2 && !std::exchange(killed, true)) kill(first_workers[1], SIGKILL);
  });
  ASSERT_TRUE(reply.status.ok()) << reply.status;
  EXPECT_GT(Psnr(reply.files[0], GoldenPicture("defaults")), kSamePicture);
  EXPECT_EQ(server.Metric("tessera_group_restarts_total"), 1);
  EXPECT_THAT(first_workers, Each(Not(Truly(IsRunning))));
  EXPECT_THAT(server.worker_pids(), Each(Truly(IsRunning)));
}

TEST(Lifecycle, CancelledWorkStopsAndTheNextRequestIsRight) {
  const TestServer server("--parallel pipeline=2,patch=2 --patch-mode full_sync --max-batch 1");
  OpenCall call(server, Request(kEndless));
  ASSERT_TRUE(Eventually([&] { return server.Metric("tessera_step_duration_seconds_count") > 1; }));
  call.Cancel();
  Reply next = server.Generate(GoldenRequest("odd"));
  EXPECT_GT(Psnr(next.files[0], GoldenPicture("odd")), kSamePicture);
  EXPECT_EQ(server.Metric("tessera_requests_total{outcome=\"cancelled\"}"), 1);
  EXPECT_EQ(server.Metric("tessera_queued_images") + server.Metric("tessera_running_images"), 0);
}

TEST(Lifecycle, ClientThatNeverReadsHoldsUpNobody) {
  const TestServer server;
  const OpenCall call(server, Request("steps: 1 count: 16 width: 256 height: 256"));
  EXPECT_TRUE(Eventually([&] { return server.Metric("tessera_requests_total") == 1; }));
  EXPECT_TRUE(server.Generate(GoldenRequest("strip")).status.ok());
}

TEST(Lifecycle, FullQueueRefusesAtOnce) {
  const TestServer server("--max-queue 10 --max-batch 1");
  const OpenCall call(server, Request(kEndless));
  ASSERT_TRUE(Eventually([&] { return server.Metric("tessera_queued_images") == 63; }));
  EXPECT_EQ(server.Generate(GoldenRequest("strip")).status,
            absl::ResourceExhaustedError(
                "the queue is full: 63 pictures wait and the limit is 10; try again later"));
}

TEST(Lifecycle, BadModelGetsOneLineHoweverManyWorkers) {
  const ScratchFolder scratch;
  const auto weights = scratch.CopyPostcard() / "vae/diffusion_pytorch_model.safetensors";
  WriteFile(weights, "version https://git-lfs.github.com/spec/v1\n");
  const TestProcess server("tessera-server",
                           {"--model", scratch / "model", "--device", "cpu", "--parallel",
                            "pipeline=2", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"});
  EXPECT_EQ(server.AwaitExit(), "exited with status 1");
  EXPECT_EQ(server.output(),
            "tessera-server: " + weights.string() +
                ": is a Git LFS pointer, not the file itself: run `git lfs pull`\n");
}

TEST(Lifecycle, WarnsOfWeightsThatTheConfigurationLeavesOut) {
  const ScratchFolder scratch;
  const auto model = scratch.CopyPostcard();
  EXPECT_THAT(TestServer("--model " + model.string()).process().output(),
              Not(HasSubstr("warning")));
  ReplaceInFile(model / "unet/config.json", "transformer_layers_per_block", "ignored");
  EXPECT_THAT(TestServer("--model " + model.string()).process().output(),
              HasSubstr("stored parameters unused"));
}

TEST(Lifecycle, PortInUseIsAnError) {
  const TestServer first;
  for (const auto& [taken, free] : {std::pair("--listen", "--http"), {"--http", "--listen"}}) {
    const TestProcess second("tessera-server", {taken, first.address(), free, "127.0.0.1:0"});
    EXPECT_EQ(second.AwaitExit(), "exited with status 1");
    EXPECT_THAT(second.output(), HasSubstr(taken + (" " + first.address()) + ": cannot listen"));
  }
}

}  // namespace
}  // namespace tessera::testing
