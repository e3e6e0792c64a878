#include "server/api/http_endpoints.h"

#include <httplib.h>

#include <utility>

#include <absl/strings/str_cat.h>

namespace tessera::server {

absl::StatusOr<std::unique_ptr<HttpEndpoints>> HttpEndpoints::Start(
    Address address, const Metrics& metrics, std::function<bool()> is_ready) {
  auto server = std::make_unique<httplib::Server>();
  server->Get("/metrics", [&metrics](const httplib::Request&, httplib::Response& response) {
    response.set_content(metrics.Render(), "text/plain; version=0.0.4; charset=utf-8");
  });
  server->Get("/healthz", [](const httplib::Request&, httplib::Response& response) {
    response.set_content("ok\n", "text/plain");
  });
  server->Get("/readyz", [is_ready = std::move(is_ready)](const httplib::Request&,
                                                          httplib::Response& response) {
    const bool ready = is_ready();
    response.status = ready ? 200 : 503;
    response.set_content(ready ? "ready\n" : "no workers are ready\n", "text/plain");
  });
  // A connection that is kept alive holds one of the few threads, which probes need.
  server->set_keep_alive_max_count(1);
  server->set_keep_alive_timeout(1);
  server->set_payload_max_length(0);
  // In place of the default, SO_REUSEPORT, under which a second server would share the port.
  server->set_socket_options([](int socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  });

  int port = address.port;
  if (port == 0) {
    port = server->bind_to_any_port(address.host);
  } else if (!server->bind_to_port(address.host, port)) {
    port = -1;
  }
  if (port < 0) {
    return absl::UnavailableError(
        absl::StrCat("--http ", address.ToString(), ": cannot listen there; is the port in use?"));
  }
  address.port = port;
  return std::unique_ptr<HttpEndpoints>(new HttpEndpoints(std::move(server), std::move(address)));
}

HttpEndpoints::HttpEndpoints(std::unique_ptr<httplib::Server> server, Address address)
    : server_(std::move(server)),
      address_(std::move(address)),
      thread_([this] { server_->listen_after_bind(); }) {
  // stop() does nothing to a server that is not yet running.
  while (!server_->is_running()) std::this_thread::yield();
}

HttpEndpoints::~HttpEndpoints() {
  server_->stop();
  thread_.join();
}

}  // namespace tessera::server
