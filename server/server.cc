#include "server/server.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/synchronization/notification.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>

#include "common/log.h"
#include "server/api/coordination_service.h"
#include "server/api/inference_service.h"
#include "server/http/http_server.h"
#include "server/http/routes.h"
#include "server/ready_file.h"

namespace tessera::server {
namespace {

namespace fs = std::filesystem;

// For clients to read the end of their replies.
constexpr std::chrono::seconds kShutdownGrace(2);

// `tls` may be null. Fills in the port.
absl::StatusOr<std::unique_ptr<grpc::Server>> Listen(const char* flag, Address& address,
                                                     grpc::Service& service, const ServerTls* tls,
                                                     int max_message_bytes) {
  const std::string asked = address.ToString();
  grpc::ServerBuilder builder;
  // Or a second server would share the port without a word.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // The calls of a peer that vanishes without closing its connection end within a minute.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 40'000);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.SetMaxReceiveMessageSize(max_message_bytes);
  builder.AddListeningPort(
      asked, tls != nullptr ? tls->GrpcCredentials() : grpc::InsecureServerCredentials(),
      &address.port);
  builder.RegisterService(&service);
  if (std::unique_ptr<grpc::Server> server = builder.BuildAndStart()) return server;
  return absl::UnavailableError(
      absl::StrCat(flag, " ", asked, ": cannot listen there; is the port in use?"));
}

class Server {
 public:
  Server(const ServerOptions& options, BlockingQueue<StopOrder>& stop)
      : options_(options),
        stop_(stop),
        gate_(options_.api_keys, options.cluster.limits.streams),
        coordinator_(options.cluster, loop_, metrics_,
                     {.on_change = [this] { OnClusterChange(); },
                      .on_fatal = [&stop](const absl::Status& cause) { stop.Push({cause}); }}),
        reception_(loop_, coordinator_),
        inference_(loop_, coordinator_, gate_, reception_),
        routes_({loop_, coordinator_, gate_, reception_, metrics_, options.http,
                 options.tls && options.tls->is_mutual(), [this] { return readiness(); }}),
        coordination_(loop_, coordinator_, options.worker_token) {}

  absl::Status Start() {
    if (!options_.ready_file.empty()) {
      if (absl::Status status = PrepareReadyFile(options_.ready_file); !status.ok()) return status;
    }
    const bool spawns = options_.cluster.spawns_workers();
    auto workers = Listen("--worker-listen", options_.workers, coordination_,
                          spawns ? nullptr : tls(), /*max_message_bytes=*/-1);
    if (!workers.ok()) return workers.status();
    worker_server_ = *std::move(workers);
    if (absl::Status status = OpenFrontDoors(); !status.ok()) return status;

    const WorkerDoor door = {options_.workers.ToString(), options_.worker_token};
    if (!spawns) {
      Log(absl::StrCat("waiting for ranks 0 to ", options_.cluster.layout.mesh.size() - 1, " on ",
                       door.address));
    }
    loop_.Post([this, door] { coordinator_.Start(door); });
    return absl::OkStatus();
  }

  // Returns once every reply has been taken, the time is up, or an order comes not to drain.
  absl::Status Drain() {
    OnLoop([&] { coordinator_.Drain(); });
    Log(absl::StrCat("draining ", gate_.open_streams(), " open requests"));
    const absl::Time deadline = absl::Now() + options_.drain_timeout;
    while (gate_.open_streams() > 0 && absl::Now() < deadline) {
      const auto order = stop_.PopWithin(std::chrono::milliseconds(10));
      if (order && !order->drain) return order->cause;
    }
    return absl::OkStatus();
  }

  // Ends the requests and the workers. Tells whether the trace is whole.
  absl::Status Stop() {
    OnLoop([&] { coordinator_.Stop(); });
    return coordinator_.CloseTrace();
  }

  // The servers go before the event loop, which ends their calls.
  ~Server() {
    OnLoop([&] { coordinator_.Stop(); });
    std::error_code ignored;
    if (announced_ && fs::is_regular_file(fs::symlink_status(options_.ready_file, ignored))) {
      fs::remove(options_.ready_file, ignored);
    }
    const auto deadline = std::chrono::system_clock::now() + kShutdownGrace;
    for (grpc::Server* server : {client_server_.get(), worker_server_.get()}) {
      if (server != nullptr) server->Shutdown(deadline);
    }
    while (gate_.open_streams() > 0 && std::chrono::system_clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    http_.reset();
    loop_.Stop();
  }

 private:
  const ServerTls* tls() const { return options_.tls ? &*options_.tls : nullptr; }

  void OnLoop(const std::function<void()>& task) {
    absl::Notification done;
    loop_.Post([&] {
      task();
      done.Notify();
    });
    done.WaitForNotification();
  }

  absl::Status OpenFrontDoors() {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    auto clients = Listen("--listen", options_.grpc, inference_, tls(), kMaxRequestBytes);
    if (!clients.ok()) return clients.status();
    client_server_ = *std::move(clients);
    SetReadiness(coordinator_.readiness());
    auto http = HttpServer::Start(options_.http, tls(), std::bind_front(&Routes::Find, &routes_));
    if (!http.ok()) return http.status();
    http_ = *std::move(http);
    if (!options_.api_keys.empty() && !options_.tls && !options_.grpc.IsLoopback()) {
      Warn("without --tls-cert, API keys cross the network as plain text");
    }
    return absl::OkStatus();
  }

  absl::Status readiness() {
    const std::lock_guard lock(readiness_mutex_);
    return readiness_;
  }

  void SetReadiness(const absl::Status& readiness) {
    const std::lock_guard lock(readiness_mutex_);
    readiness_ = readiness;
    if (!client_server_) return;
    for (const char* service : {"", v1::Inference::service_full_name()}) {
      client_server_->GetHealthCheckService()->SetServingStatus(service, readiness.ok());
    }
  }

  void OnClusterChange() {
    SetReadiness(coordinator_.readiness());
    const v1::ClusterInfo cluster = coordinator_.Describe();
    if (!coordinator_.readiness().ok() ||
        !std::ranges::all_of(cluster.workers(), &v1::WorkerInfo::ready)) {
      return;
    }
    const std::string layout = cluster.layout().empty() ? "one worker" : cluster.layout();
    Log(absl::StrCat("serving ", coordinator_.model()->name(), " (", layout, ", ",
                     DescribePrecision(cluster.dtype(), cluster.quantize()), "): gRPC on ",
                     options_.grpc.ToString(), ", HTTP on ", options_.tls ? "https://" : "http://",
                     http_->address().ToString(), "/"));
    if (options_.ready_file.empty()) return;
    const bool is_first = !std::exchange(announced_, true);
    const absl::Status written =
        WriteReadyFile(options_.ready_file, options_.grpc, http_->address(), cluster);
    if (!written.ok()) is_first ? stop_.Push({written}) : Warn(std::string(written.message()));
  }

  ServerOptions options_;
  BlockingQueue<StopOrder>& stop_;
  Gate gate_;
  Metrics metrics_;
  EventLoop loop_;
  Coordinator coordinator_;
  Reception reception_;
  InferenceService inference_;
  Routes routes_;
  CoordinationService coordination_;
  std::mutex readiness_mutex_;
  absl::Status readiness_;
  bool announced_ = false;
  std::unique_ptr<grpc::Server> client_server_;
  std::unique_ptr<grpc::Server> worker_server_;
  std::unique_ptr<HttpServer> http_;
};

}  // namespace

absl::Status Serve(const ServerOptions& options, BlockingQueue<StopOrder>& stop) {
  Server server(options, stop);
  if (absl::Status status = server.Start(); !status.ok()) return status;
  const StopOrder order = stop.Pop().value_or(StopOrder());
  absl::Status status = order.drain ? server.Drain() : order.cause;
  status.Update(server.Stop());
  return status;
}

}  // namespace tessera::server
