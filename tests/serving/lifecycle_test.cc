#include <algorithm>
#include <csignal>

#include <gmock/gmock.h>

#include "tests/support/images.h"
#include "tests/support/test_server.h"

namespace tessera::testing {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::Truly;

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
  kill(workers[0], SIGSTOP);
  kill(server.process().pid(), SIGKILL);
  server.process().AwaitExit();
  EXPECT_TRUE(Eventually([&] { return std::none_of(workers.begin(), workers.end(), IsRunning); }));
}

TEST(Lifecycle, CancelledWorkStopsAndTheNextRequestIsRight) {
  const TestServer server("--parallel pipeline=2,patch=2 --patch-mode full_sync --max-batch 1");
  OpenCall call(server, Request(kEndless));
  ASSERT_TRUE(Eventually([&] { return server.Metric("tessera_step_duration_seconds_count") > 1; }));
  call.Cancel();
  Reply next = server.Generate(GoldenRequest("odd"));
  EXPECT_GT(Psnr(next.files[0], GoldenImage("odd")), kSameImage);
  EXPECT_EQ(server.Metric("tessera_requests_total{model=\"postcard\",outcome=\"cancelled\"}"), 1);
  EXPECT_EQ(server.Metric("tessera_queued_images") + server.Metric("tessera_running_images"), 0);
}

TEST(Lifecycle, ClientThatNeverReadsHoldsUpNobody) {
  const TestServer server;
  const OpenCall call(server, Request("steps: 1 count: 16 width: 256 height: 256"));
  EXPECT_TRUE(Eventually([&] { return server.Metric("tessera_requests_total") == 1; }));
  EXPECT_TRUE(server.Generate(GoldenRequest("strip")).status.ok());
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

TEST(Lifecycle, RefusesWeightsThatTheConfigurationLeavesOut) {
  const ScratchFolder scratch;
  const auto model = scratch.CopyPostcard();
  ReplaceInFile(model / "unet/config.json", "transformer_layers_per_block", "ignored");
  const TestProcess server("tessera-server", {"--model", model, "--device", "cpu", "--check"});
  EXPECT_EQ(server.AwaitExit(), "exited with status 1");
  EXPECT_THAT(server.output(), HasSubstr("stored parameters unused"));
}

TEST(Lifecycle, WarmingUpTakesAnImagesMemoryAndCountsInNothingElse) {
  const std::string flags = "--parallel patch=2 --patch-mode corrected_async_gn --warmup-steps 0";
  const TestServer server(flags + " --warmup-sizes 512x512");
  const TestServer cold(flags);
  EXPECT_GT(server.Metric("tessera_worker_peak_bytes"),
            cold.Metric("tessera_worker_peak_bytes") + 40e6);
  const v1::GenerateRequest request = Request("seed: 1 steps: 3 width: 64 height: 64");
  EXPECT_EQ(server.Generate(request).files.at(0), cold.Generate(request).files.at(0));
  EXPECT_EQ(server.Metric("tessera_comm_bytes_total"), cold.Metric("tessera_comm_bytes_total"));
}

TEST(Lifecycle, ASizeThatCannotBeWarmedUpIsAnError) {
  const TestProcess server("tessera-server", {"--warmup-sizes", "64x64,65x64", "--listen",
                                              "127.0.0.1:0", "--http", "127.0.0.1:0"});
  EXPECT_EQ(server.AwaitExit(), "exited with status 1");
  EXPECT_THAT(server.output(), HasSubstr("--warmup-sizes: size 65x64: width must be a multiple"));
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
