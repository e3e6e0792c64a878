#include "common/net/server/http_server.h"

#include <microhttpd.h>
#include <netdb.h>

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <gnutls/gnutls.h>
#include <gnutls/x509.h>

namespace tessera {
namespace {

// Without a byte either way. A connection that waits for its reply is not idle.
constexpr int kIdleSeconds = 30;
constexpr int kMaxConnections = 1 << 16;
constexpr int kDeadlineCheckMilliseconds = 250;

int SocketOfConnection(MHD_Connection* connection) {
  return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

bool HasClientCertificate(MHD_Connection* connection) {
  const MHD_ConnectionInfo* info =
      MHD_get_connection_info(connection, MHD_CONNECTION_INFO_GNUTLS_SESSION);
  if (info == nullptr) return false;
  unsigned char for_clients[] = GNUTLS_KP_TLS_WWW_CLIENT;
  gnutls_typed_vdata_st purpose = {.type = GNUTLS_DT_KEY_PURPOSE_OID, .data = for_clients};
  unsigned faults = 0;
  return gnutls_certificate_verify_peers(static_cast<gnutls_session_t>(info->tls_session), &purpose,
                                         1, &faults) == GNUTLS_E_SUCCESS &&
         faults == 0;
}

HttpRequest RequestOn(MHD_Connection* connection, const char* method, const char* path) {
  HttpRequest request = {
      .method = method, .path = path, .has_client_certificate = HasClientCertificate(connection)};
  const auto add = [](void* to, MHD_ValueKind, const char* name, const char* value) {
    static_cast<std::map<std::string, std::string>*>(to)->emplace(absl::AsciiStrToLower(name),
                                                                  value == nullptr ? "" : value);
    return MHD_YES;
  };
  MHD_get_connection_values(connection, MHD_HEADER_KIND, add, &request.headers);
  MHD_get_connection_values(connection, MHD_GET_ARGUMENT_KIND, add, &request.query);
  return request;
}

// Ends with MHD_OPTION_END.
std::vector<MHD_OptionItem> TlsOptions(const ServerTls* tls) {
  std::vector<MHD_OptionItem> options;
  const auto add = [&](MHD_OPTION option, const char* text) {
    options.push_back({option, 0, const_cast<char*>(text)});
  };
  if (tls != nullptr) {
    add(MHD_OPTION_HTTPS_MEM_CERT, tls->certificate().c_str());
    add(MHD_OPTION_HTTPS_MEM_KEY, tls->key().c_str());
    add(MHD_OPTION_HTTPS_PRIORITIES, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1");
    // Asks for a certificate but does not insist, since probes have none.
    if (tls->is_mutual()) add(MHD_OPTION_HTTPS_MEM_TRUST, tls->client_authorities().c_str());
  }
  add(MHD_OPTION_END, nullptr);
  return options;
}

}  // namespace

HttpServer::HttpServer(Options options, Router router)
    : options_(std::move(options)), router_(std::move(router)) {}

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(Options options, Router router) {
  std::unique_ptr<HttpServer> self(new HttpServer(std::move(options), std::move(router)));
  Address& address = self->options_.address;
  if (!self->Listen()) {
    return absl::UnavailableError(
        absl::StrCat("--http ", address.ToString(), ": cannot listen there; is the port in use?"));
  }
  address.port = MHD_get_daemon_info(self->daemon_, MHD_DAEMON_INFO_BIND_PORT)->port;
  self->poller_->WakeOn(MHD_get_daemon_info(self->daemon_, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd);
  self->thread_ = std::thread(&HttpServer::Run, self.get());
  return self;
}

HttpServer::~HttpServer() {
  if (!thread_.joinable()) return;
  poller_->Post([this] { is_stopping_ = true; });
  thread_.join();
}

bool HttpServer::Listen() {
  const Address& address = options_.address;
  const ServerTls* tls = options_.tls;
  const addrinfo streams = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(address.host.c_str(), absl::StrCat(address.port).c_str(), &streams, &found) != 0)
    return false;
  unsigned flags = MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME;
  if (found->ai_family == AF_INET6) flags |= MHD_USE_DUAL_STACK;
  if (tls != nullptr) flags |= MHD_USE_TLS;

  const MHD_AccessHandlerCallback on_access = [](void* self, MHD_Connection* connection,
                                                 const char* path, const char* method, const char*,
                                                 const char* data, size_t* size, void**) {
    const std::string_view bytes(data, std::exchange(*size, 0));
    return static_cast<HttpServer*>(self)->OnAccess(connection, method, path, bytes) ? MHD_YES
                                                                                     : MHD_NO;
  };
  const MHD_RequestCompletedCallback on_completed = [](void* self, MHD_Connection* connection,
                                                       void**, MHD_RequestTerminationCode) {
    if (const auto exchange = static_cast<HttpServer*>(self)->exchanges_.extract(connection))
      exchange.mapped()->OnCompleted();
  };
  const MHD_NotifyConnectionCallback on_connection =
      [](void* to, MHD_Connection* connection, void**, MHD_ConnectionNotificationCode event) {
        if (to != nullptr && event == MHD_CONNECTION_NOTIFY_STARTED)
          static_cast<AnonymousConnections*>(to)->Add(SocketOfConnection(connection));
      };
  daemon_ = MHD_start_daemon(flags, address.port, nullptr, nullptr, on_access, this,           //
                             MHD_OPTION_SOCK_ADDR, found->ai_addr,                             //
                             MHD_OPTION_NOTIFY_COMPLETED, on_completed, this,                  //
                             MHD_OPTION_NOTIFY_CONNECTION, on_connection, options_.anonymous,  //
                             MHD_OPTION_CONNECTION_LIMIT, kMaxConnections,                     //
                             MHD_OPTION_CONNECTION_TIMEOUT, kIdleSeconds,                      //
                             MHD_OPTION_ARRAY, TlsOptions(tls).data(), MHD_OPTION_END);
  freeaddrinfo(found);
  return daemon_ != nullptr;
}

bool HttpServer::OnAccess(MHD_Connection* connection, const char* method, const char* path,
                          std::string_view bytes) {
  std::shared_ptr<Exchange>& exchange = exchanges_[connection];
  if (exchange) return exchange->OnBody(bytes);
  const HttpRequest request = RequestOn(connection, method, path);
  Route route = router_(request);
  if (route.is_authenticated && options_.anonymous != nullptr)
    options_.anonymous->Remove(SocketOfConnection(connection));
  exchange = std::make_shared<Exchange>(connection, request, std::move(route), poller_);
  return exchange->OnHeaders();
}

void HttpServer::Run() {
  std::chrono::steady_clock::time_point next_check;
  while (!is_stopping_) {
    MHD_run(daemon_);
    if (const auto now = std::chrono::steady_clock::now(); now >= next_check) {
      for (const auto& [connection, exchange] : exchanges_)
        exchange->CheckDeadline(options_.upload_timeout);
      next_check = now + std::chrono::milliseconds(kDeadlineCheckMilliseconds);
    }
    // There is a timeout whenever a body is arriving.
    MHD_UNSIGNED_LONG_LONG milliseconds = 0;
    const bool has_timeout = MHD_get_timeout(daemon_, &milliseconds) == MHD_YES;
    poller_->Poll(has_timeout ? std::min(static_cast<int>(milliseconds), kDeadlineCheckMilliseconds)
                              : -1);
  }
  poller_->Close();  // The library may not be stopped while a connection is suspended.
  MHD_stop_daemon(daemon_);
}

}  // namespace tessera
