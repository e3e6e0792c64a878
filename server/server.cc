#include "server/server.h"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <memory>
#include <system_error>

#include <absl/strings/str_cat.h>
#include <absl/synchronization/notification.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>

#include "common/log.h"
#include "server/api/http_endpoints.h"
#include "server/api/inference_service.h"
#include "server/cluster/coordination_service.h"
#include "server/ready_file.h"

namespace tessera::server {
namespace {

namespace fs = std::filesystem;

// For clients to read the end of their replies.
constexpr std::chrono::seconds kShutdownGrace(2);

// Null if the address cannot be had. Fills in the port.
std::unique_ptr<grpc::Server> Listen(Address& address, grpc::Service& service,
                                     int max_message_bytes) {
  grpc::ServerBuilder builder;
  // Or a second server would share the port without a word.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetMaxReceiveMessageSize(max_message_bytes);
  builder.AddListeningPort(address.ToString(), grpc::InsecureServerCredentials(), &address.port);
  builder.RegisterService(&service);
  return builder.BuildAndStart();
}

class Server {
 public:
  Server(const ServerOptions& options, BlockingQueue<absl::Status>& stop)
      : options_(options),
        stop_(stop),
        coordinator_(options.cluster, loop_, metrics_,
                     {.on_change = [this] { OnClusterChange(); },
                      .on_fatal = [&stop](const absl::Status& cause) { stop.Push(cause); }}),
        inference_(loop_, coordinator_),
        coordination_(loop_, coordinator_) {}

  absl::Status Start() {
    if (!options_.ready_file.empty()) {
      if (absl::Status status = PrepareReadyFile(options_.ready_file); !status.ok()) return status;
    }
    if (absl::Status status = OpenFrontDoors(); !status.ok()) return status;

    std::string folder = fs::temp_directory_path() / "tessera-XXXXXX";
    if (mkdtemp(folder.data()) == nullptr) {
      return absl::InternalError(
          absl::StrCat("cannot make ", folder, ": ", std::generic_category().message(errno)));
    }
    private_folder_ = folder;
    Address workers = {.host = "127.0.0.1"};
    worker_server_ = Listen(workers, coordination_, /*max_message_bytes=*/-1);
    if (!worker_server_) return absl::UnavailableError("cannot listen on 127.0.0.1 for workers");
    loop_.Post([this, workers] { coordinator_.Start({workers.ToString(), private_folder_}); });
    return absl::OkStatus();
  }

  // gRPC's servers go before the event loop, which ends their calls.
  ~Server() {
    absl::Notification workers_gone;
    loop_.Post([&] {
      coordinator_.Stop();
      workers_gone.Notify();
    });
    workers_gone.WaitForNotification();
    std::error_code ignored;
    if (announced_ && fs::is_regular_file(fs::symlink_status(options_.ready_file, ignored))) {
      fs::remove(options_.ready_file, ignored);
    }
    for (grpc::Server* server : {client_server_.get(), worker_server_.get()}) {
      if (server != nullptr) server->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
    }
    loop_.Stop();
    fs::remove_all(private_folder_, ignored);
  }

 private:
  absl::Status OpenFrontDoors() {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    const std::string asked = options_.grpc.ToString();
    client_server_ = Listen(options_.grpc, inference_, GRPC_DEFAULT_MAX_RECV_MESSAGE_LENGTH);
    if (!client_server_) {
      return absl::UnavailableError(
          absl::StrCat("--listen ", asked, ": cannot listen there; is the port in use?"));
    }
    SetReady(false);
    auto http = HttpEndpoints::Start(options_.http, metrics_, [this] { return ready_.load(); });
    if (!http.ok()) return http.status();
    http_ = *std::move(http);
    return absl::OkStatus();
  }

  void SetReady(bool ready) {
    ready_ = ready;
    if (!client_server_) return;
    for (const char* service : {"", v1::Inference::service_full_name()}) {
      client_server_->GetHealthCheckService()->SetServingStatus(service, ready);
    }
  }

  void OnClusterChange() {
    const v1::ClusterInfo cluster = coordinator_.Describe();
    const auto& workers = cluster.workers();
    const auto ready = std::count_if(workers.begin(), workers.end(),
                                     [](const v1::WorkerInfo& worker) { return worker.ready(); });
    SetReady(ready > 0);
    if (ready < options_.cluster.layout.mesh.size()) return;

    const std::string layout = cluster.layout().empty() ? "one worker" : cluster.layout();
    Log(absl::StrCat("serving ", coordinator_.model()->name(), " (", layout, ", ", cluster.dtype(),
                     "): gRPC on ", options_.grpc.ToString(), ", metrics on http://",
                     http_->address().ToString(), "/metrics"));
    if (options_.ready_file.empty()) return;
    announced_ = true;
    const absl::Status written =
        WriteReadyFile(options_.ready_file, options_.grpc, http_->address(), cluster);
    if (!written.ok()) stop_.Push(written);
  }

  ServerOptions options_;
  BlockingQueue<absl::Status>& stop_;
  Metrics metrics_;
  EventLoop loop_;
  Coordinator coordinator_;
  InferenceService inference_;
  CoordinationService coordination_;
  std::atomic<bool> ready_ = false;
  bool announced_ = false;
  fs::path private_folder_;
  std::unique_ptr<grpc::Server> client_server_;
  std::unique_ptr<grpc::Server> worker_server_;
  std::unique_ptr<HttpEndpoints> http_;
};

}  // namespace

absl::Status Serve(const ServerOptions& options, BlockingQueue<absl::Status>& stop) {
  Server server(options, stop);
  if (absl::Status status = server.Start(); !status.ok()) return status;
  return stop.Pop().value_or(absl::OkStatus());
}

}  // namespace tessera::server
