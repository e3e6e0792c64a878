#include <csignal>

#include <absl/strings/match.h>
#include <gmock/gmock.h>
#include <grpcpp/grpcpp.h>
#include <nlohmann/json.hpp>

#include "grpc/health/v1/health.grpc.pb.h"
#include "tests/support/test_server.h"

namespace tessera::testing {
namespace {

using grpc::health::v1::HealthCheckResponse;
using ::testing::ElementsAre;

HealthCheckResponse::ServingStatus Health(const TestServer& server, const std::string& service) {
  const auto stub = grpc::health::v1::Health::NewStub(
      grpc::CreateChannel(server.address(), grpc::InsecureChannelCredentials()));
  grpc::ClientContext context;
  grpc::health::v1::HealthCheckRequest request;
  request.set_service(service);
  HealthCheckResponse response;
  EXPECT_TRUE(stub->Check(&context, request, &response).ok());
  return response.status();
}

TEST(Observability, MetricsAreCurrentWhenTheReplyEnds) {
  const TestServer server("--parallel cfg=2");
  ASSERT_TRUE(server.Generate(GoldenRequest("odd")).status.ok());
  server.Generate(Request("steps: 0"));

  // Seven steps, each with one fp32 prediction of 13 x 17 x 4 from each rank.
  const std::string gather = R"({collective="all_gather",layer="output",mode="cfg",rank="1"})";
  EXPECT_EQ(server.Metric("tessera_comm_bytes_total" + gather), 7 * 13 * 17 * 4 * 4);
  EXPECT_EQ(server.Metric("tessera_comm_calls_total" + gather), 7);
  EXPECT_GT(server.Metric("tessera_worker_idle_seconds_total"), 0);
  EXPECT_LT(server.Metric("tessera_worker_idle_seconds_total"),
            server.Metric("tessera_worker_step_duration_seconds_sum"));
  EXPECT_EQ(server.Metric("tessera_requests_total{model=\"postcard\",outcome=\"ok\"}"), 1);
  EXPECT_EQ(server.Metric("tessera_requests_total{model=\"postcard\",outcome=\"invalid\"}"), 1);
  EXPECT_EQ(server.Metric("tessera_request_duration_seconds_count"), 1);
  EXPECT_EQ(server.Metric("tessera_queue_duration_seconds_count"), 1);
  EXPECT_EQ(server.Metric("tessera_step_duration_seconds_count"), 7);
  EXPECT_EQ(server.Metric("tessera_worker_step_duration_seconds_count"), 14);
  EXPECT_EQ(server.Metric("tessera_stage_duration_seconds_count"), 4);
  EXPECT_EQ(server.Metric("tessera_batch_size_images_sum"), 7);
  EXPECT_THAT(server.HttpGet("/metrics").second,
              ::testing::HasSubstr("\ntessera_log_lines_dropped_total 0\n"));
  const double weights = server.Metric("tessera_worker_weight_bytes{rank=\"1\"}");
  EXPECT_GT(weights, 4 * server.client().GetModelInfo()->denoiser_parameters());
  EXPECT_GT(server.Metric("tessera_worker_allocated_bytes{rank=\"1\"}"), weights);
  EXPECT_GT(server.Metric("tessera_worker_reserved_bytes{rank=\"1\"}"), weights);
  EXPECT_GT(server.Metric("tessera_worker_peak_bytes{rank=\"1\"}"), weights);
}

TEST(Observability, DescribesTheModelAndTheCluster) {
  const TestServer server("--parallel pipeline=2 --model models/postcard/");
  const v1::ModelInfo model = server.client().GetModelInfo().value();
  EXPECT_EQ(model.name(), "postcard");
  EXPECT_EQ(model.defaults().ShortDebugString(),
            R"(width: 256 height: 256 steps: 20 guidance: 3 scheduler: "euler")");
  EXPECT_EQ(model.limits().size_multiple(), 8);

  const v1::ClusterInfo cluster = server.client().GetClusterInfo().value();
  EXPECT_EQ(cluster.layout(), "pipeline=2");
  ASSERT_EQ(cluster.workers_size(), 2);
  EXPECT_THAT(server.worker_pids(),
              ElementsAre(cluster.workers(0).pid(), cluster.workers(1).pid()));
  for (const v1::WorkerInfo& worker : cluster.workers()) {
    EXPECT_LT(worker.memory().weight_bytes(), 4 * model.denoiser_parameters());
  }
}

TEST(Observability, Int4SendsUnder30PercentOfFp16sHalosKeysAndValues) {
  const auto bytes_after_warm_up = [](const std::string& wire) {
    const TestServer server(
        "--parallel patch=4 --patch-mode stale_gn --dtype fp16 "
        "--warmup-steps 0 --wire " +
        wire);
    EXPECT_TRUE(server.Generate(Request("steps: 2")).status.ok());
    const std::string sent = R"(tessera_comm_bytes_total{collective="async_send",layer=")";
    return server.Metric(sent + "conv") + server.Metric(sent + "attention");
  };
  EXPECT_LT(bytes_after_warm_up("int4"), 0.3 * bytes_after_warm_up("none"));
}

TEST(Observability, TraceHasEveryRanksWork) {
  const ScratchFolder scratch;
  const std::string file = scratch / "trace.json";
  TestServer("--parallel pipeline=2 --trace " + file).Generate(GoldenRequest("odd"));
  std::map<std::pair<int, std::string>, int> spans;
  for (const auto& event : nlohmann::json::parse(ReadFile(file)))
    ++spans[{event["pid"], event["name"]}];
  for (const int rank : {0, 1}) {
    EXPECT_EQ((spans[{rank, "step"}]), 7);
    EXPECT_EQ((spans[{rank, "compute"}]), 14);  // Each guidance branch by itself.
    EXPECT_GT((spans[{rank, "wait"}]), 0);
    EXPECT_EQ((spans[{rank, "decode"}]), rank);
  }
}

TEST(Observability, TraceThatCannotBeWrittenIsReportedAtOnceAndInTheExitStatus) {
  const TestServer server("--trace /dev/full");
  EXPECT_TRUE(Eventually([&] {
    return absl::StrContains(server.process().output(),
                             "--trace /dev/full is cut short: No space left on device");
  }));
  EXPECT_EQ(server.Generate(GoldenRequest("strip")).status, absl::OkStatus());
  kill(server.process().pid(), SIGTERM);
  EXPECT_EQ(server.process().AwaitExit(), "exited with status 1");
}

TEST(Observability, ReadinessFollowsTheWorkers) {
  const ScratchFolder scratch;
  const auto model = scratch.CopyPostcard();
  const TestServer server("--model " + model.string());
  EXPECT_EQ(Health(server, ""), HealthCheckResponse::SERVING);
  EXPECT_EQ(server.HttpGet("/readyz").first, 200);

  // Without its model, the group stays down for as long as the test needs.
  std::filesystem::rename(model, scratch / "away");
  kill(server.worker_pids()[0], SIGKILL);
  ASSERT_TRUE(Eventually([&] { return server.Metric("tessera_group_restarts_total") > 0; }));
  EXPECT_EQ(server.HttpGet("/readyz").first, 503);
  EXPECT_EQ(Health(server, "tessera.v1.Inference"), HealthCheckResponse::NOT_SERVING);
  EXPECT_EQ(server.HttpGet("/healthz").first, 200);

  std::filesystem::rename(scratch / "away", model);
  EXPECT_TRUE(Eventually([&] { return Health(server, "") == HealthCheckResponse::SERVING; }));
}

TEST(Observability, ReplicaThatIsDownShowsWhileTheServerIsReady) {
  const ScratchFolder scratch;
  const auto model = scratch.CopyPostcard();
  const TestServer server("--parallel replica=3 --model " + model.string());
  const auto groups = [&] {
    return std::vector{server.Metric(R"(tessera_groups{state="up"})"),
                       server.Metric(R"(tessera_groups{state="down"})")};
  };
  EXPECT_THAT(groups(), ::testing::ElementsAre(3, 0));

  std::filesystem::rename(model, scratch / "away");
  kill(server.worker_pids()[1], SIGKILL);
  ASSERT_TRUE(Eventually([&] { return groups() == std::vector<double>{2, 1}; }));
  EXPECT_EQ(server.HttpGet("/readyz").first, 200);

  std::filesystem::rename(scratch / "away", model);
  EXPECT_TRUE(Eventually([&] { return groups() == std::vector<double>{3, 0}; }));
}

}  // namespace
}  // namespace tessera::testing
