#include "server/api/http_endpoints.h"

#include <sys/socket.h>

#include <string>
#include <utility>

#include <absl/strings/str_cat.h>
#include <event2/buffer.h>
#include <event2/bufferevent_ssl.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/thread.h>
#include <netinet/in.h>

#include "common/log.h"

namespace tessera::server {
namespace {

constexpr int kIdleSeconds = 30;
constexpr int kMostHeaderBytes = 16 << 10;

event_base* NewEventBase() {
  // So that another thread may end the loop.
  [[maybe_unused]] static const int kOnce = evthread_use_pthreads();
  event_set_log_callback([](int, const char* message) { Warn(std::string("HTTP: ") + message); });
  return event_base_new();
}

bufferevent* AcceptTls(event_base* events, void* context) {
  return bufferevent_openssl_socket_new(events, -1, SSL_new(static_cast<SSL_CTX*>(context)),
                                        BUFFEREVENT_SSL_ACCEPTING, BEV_OPT_CLOSE_ON_FREE);
}

// One that was sent has been verified in the handshake.
bool HasClientCertificate(evhttp_request* request) {
  const SSL* session = bufferevent_openssl_get_ssl(
      evhttp_connection_get_bufferevent(evhttp_request_get_connection(request)));
  return session != nullptr && SSL_get0_peer_certificate(session) != nullptr;
}

void Respond(evhttp_request* request, int status, const std::string& body,
             const char* type = "text/plain; charset=utf-8") {
  evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type", type);
  if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD) {
    evbuffer_add(evhttp_request_get_output_buffer(request), body.data(), body.size());
  }
  evhttp_send_reply(request, status, /*reason=*/nullptr, /*databuf=*/nullptr);
}

}  // namespace

HttpEndpoints::HttpEndpoints(Address address, Sources sources)
    : address_(std::move(address)),
      sources_(std::move(sources)),
      events_(NewEventBase(), event_base_free),
      http_(evhttp_new(events_.get()), evhttp_free) {
  evhttp_set_allowed_methods(http_.get(), EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
  evhttp_set_timeout(http_.get(), kIdleSeconds);
  evhttp_set_max_headers_size(http_.get(), kMostHeaderBytes);
  evhttp_set_max_body_size(http_.get(), 0);
  if (sources_.tls != nullptr)
    evhttp_set_bevcb(http_.get(), AcceptTls, sources_.tls->http_context());
  const auto answer = [](evhttp_request* request, void* self) {
    static_cast<HttpEndpoints*>(self)->Answer(request);
  };
  evhttp_set_gencb(http_.get(), answer, this);
}

absl::StatusOr<std::unique_ptr<HttpEndpoints>> HttpEndpoints::Start(const Address& address,
                                                                    Sources sources) {
  std::unique_ptr<HttpEndpoints> self(new HttpEndpoints(address, std::move(sources)));
  evhttp_bound_socket* listener =
      evhttp_bind_socket_with_handle(self->http_.get(), address.host.c_str(), address.port);
  if (listener == nullptr) {
    return absl::UnavailableError(
        absl::StrCat("--http ", address.ToString(), ": cannot listen there; is the port in use?"));
  }
  sockaddr_in6 bound = {};  // An IPv4 address has its port in the same place.
  socklen_t size = sizeof bound;
  getsockname(evhttp_bound_socket_get_fd(listener), reinterpret_cast<sockaddr*>(&bound), &size);
  self->address_.port = ntohs(bound.sin6_port);
  self->thread_ = std::thread(event_base_dispatch, self->events_.get());
  return self;
}

HttpEndpoints::~HttpEndpoints() {
  if (!thread_.joinable()) return;
  event_base_loopexit(events_.get(), nullptr);
  thread_.join();
}

void HttpEndpoints::Answer(evhttp_request* request) const {
  const char* parsed = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
  const std::string path = parsed == nullptr ? "" : parsed;
  if (path == "/healthz") return Respond(request, HTTP_OK, "ok\n");
  if (path == "/readyz") {
    const absl::Status readiness = sources_.readiness();
    return readiness.ok()
               ? Respond(request, HTTP_OK, "ready\n")
               : Respond(request, HTTP_SERVUNAVAIL, absl::StrCat(readiness.message(), "\n"));
  }

  if (sources_.tls != nullptr && sources_.tls->is_mutual() && !HasClientCertificate(request)) {
    return Respond(request, 403, "this server needs a client certificate\n");
  }
  const char* key = evhttp_find_header(evhttp_request_get_input_headers(request), "Authorization");
  if (!sources_.api_keys.empty() && !sources_.api_keys.Admits(key == nullptr ? "" : key)) {
    evhttp_add_header(evhttp_request_get_output_headers(request), "WWW-Authenticate", "Bearer");
    return Respond(request, 401,
                   "this server needs one of its API keys: Authorization: Bearer KEY\n");
  }
  if (path != "/metrics") return Respond(request, HTTP_NOTFOUND, "not found\n");
  Respond(request, HTTP_OK, sources_.metrics.Render(), "text/plain; version=0.0.4; charset=utf-8");
}

}  // namespace tessera::server
