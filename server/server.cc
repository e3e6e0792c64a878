#include "server/server.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <system_error>
#include <thread>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/synchronization/notification.h>
#include <grpcpp/grpcpp.h>

#include "common/base/log.h"
#include "common/net/server/http_server.h"
#include "server/frontends/grpc/coordination_service.h"
#include "server/frontends/grpc/inference_service.h"
#include "server/frontends/routes.h"
#include "server/ready_file.h"

namespace tessera::server {
namespace {

namespace fs = std::filesystem;

// For clients to read the end of their replies.
constexpr std::chrono::seconds kShutdownGrace(2);

class Server {
 public:
  Server(const ServerOptions& options, BlockingQueue<StopOrder>& stop)
      : options_(options),
        stop_(stop),
        access_(options_.api_keys, options.cluster.limits.streams),
        coordinator_(options.cluster, loop_, metrics_,
                     {.on_change = [this] { OnClusterChange(); },
                      .on_fatal = [&stop](const absl::Status& cause) { stop.Push({cause}); }}),
        processor_(loop_, coordinator_, kMaxHeldUploadBytes,
                   options.cluster.limits.has_several_keys),
        probes_(loop_, [this] { return coordinator_.readiness(); }),
        inference_({loop_, coordinator_, access_, processor_, probes_, client_port_,
                    options.upload_timeout}),
        routes_({loop_, coordinator_, access_, processor_, probes_, metrics_, options.http,
                 is_mutual()}),
        coordination_(loop_, coordinator_, worker_port_, options.worker_token),
        client_port_(anonymous_clients()),
        worker_port_(&anonymous_) {}

  absl::Status Start() {
    if (!options_.ready_file.empty()) {
      if (absl::Status status = PrepareReadyFile(options_.ready_file); !status.ok()) return status;
    }
    const bool spawns = options_.cluster.spawns_workers();
    grpc::ServerBuilder builder;
    builder.RegisterService(&coordination_)
        .SetMaxReceiveMessageSize(CoordinationService::kMaxMessageBytes);
    absl::Status workers =
        worker_port_.Open("--worker-listen", options_.workers, spawns ? nullptr : tls(), builder);
    if (!workers.ok()) return workers;
    if (absl::Status status = OpenFrontends(); !status.ok()) return status;

    const WorkerEndpoint endpoint = {options_.workers.ToString(), options_.worker_token};
    if (!spawns) {
      Log(absl::StrCat("waiting for ranks 0 to ", options_.cluster.layout.mesh.size() - 1, " on ",
                       endpoint.address));
    }
    loop_.Post([this, endpoint] {
      coordinator_.Start(endpoint);
      processor_.ReadModelsAhead();
    });
    return absl::OkStatus();
  }

  // Returns once every reply has been taken, the time is up, or an order comes not to drain.
  absl::Status Drain() {
    OnLoop([&] { coordinator_.Drain(); });
    Log(absl::StrCat("draining ", access_.open_streams(), " open requests"));
    const absl::Time deadline = absl::Now() + options_.drain_timeout;
    while (access_.open_streams() > 0 && absl::Now() < deadline) {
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
    client_port_.Shutdown(deadline);
    worker_port_.Shutdown(deadline);
    while (access_.open_streams() > 0 && std::chrono::system_clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    http_.reset();
    probes_.Stop();
    loop_.Stop();
  }

 private:
  const ServerTls* tls() const { return options_.tls ? &*options_.tls : nullptr; }
  bool is_mutual() const { return options_.tls && options_.tls->is_mutual(); }
  AnonymousConnections* anonymous_clients() {
    return access_.has_keys() || is_mutual() ? &anonymous_ : nullptr;
  }

  void OnLoop(const std::function<void()>& task) {
    absl::Notification done;
    loop_.Post([&] {
      task();
      done.Notify();
    });
    done.WaitForNotification();
  }

  absl::Status OpenFrontends() {
    grpc::ServerBuilder builder;
    // The service has its own limits, which hold while a message arrives.
    builder.RegisterCallbackGenericService(&inference_).SetMaxReceiveMessageSize(-1);
    // It would open every stream's window to megabytes. A stream that is being read gets 1 MiB.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    absl::Status clients = client_port_.Open("--listen", options_.grpc, tls(), builder);
    if (!clients.ok()) return clients;
    auto http =
        HttpServer::Start({options_.http, tls(), anonymous_clients(), options_.upload_timeout},
                          std::bind_front(&Routes::Find, &routes_));
    if (!http.ok()) return http.status();
    http_ = *std::move(http);
    if (!options_.api_keys.empty() && !options_.tls && !options_.grpc.IsLoopback()) {
      Warn("without --tls-cert, API keys cross the network as plain text");
    }
    return absl::OkStatus();
  }

  std::string ServedModels() {
    const ModelFiles& files = options_.cluster.files;
    std::string models = coordinator_.models().default_model()->name;
    for (const auto& [name, location] : files.other_models) absl::StrAppend(&models, ", ", name);
    if (!files.model_dir.empty()) absl::StrAppend(&models, " and the models in ", files.model_dir);
    return models;
  }

  void OnClusterChange() {
    probes_.Refresh();
    const v1::ClusterInfo cluster = coordinator_.Describe();
    if (!coordinator_.readiness().ok() ||
        !std::ranges::all_of(cluster.workers(), &v1::WorkerInfo::ready)) {
      return;
    }
    const std::string layout = cluster.layout().empty() ? "one worker" : cluster.layout();
    Log(absl::StrCat("serving ", ServedModels(), " (", layout,
                     cluster.elastic() ? ", elastic, " : ", ",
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
  AnonymousConnections anonymous_;
  AccessControl access_;
  Metrics metrics_;
  EventLoop loop_;
  Coordinator coordinator_;
  RequestProcessor processor_;
  Probes probes_;
  InferenceService inference_;
  Routes routes_;
  CoordinationService coordination_;
  bool announced_ = false;
  GrpcPort client_port_;
  GrpcPort worker_port_;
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
