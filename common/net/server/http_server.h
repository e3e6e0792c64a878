#pragma once

#include <map>
#include <memory>
#include <thread>

#include <absl/status/statusor.h>

#include "common/net/address.h"
#include "common/net/server/anonymous_connections.h"
#include "common/net/server/exchange.h"
#include "common/net/server/tls.h"

struct MHD_Daemon;

namespace tessera {

// Serves HTTP until it is destroyed. One thread of its own waits on all connections and takes a
// little from each in turn, so no number of slow, idle or large ones holds up a probe.
class HttpServer {
 public:
  // What these point to must outlive the server.
  struct Options {
    Address address;
    const ServerTls* tls = nullptr;             // Null for plain HTTP.
    AnonymousConnections* anonymous = nullptr;  // Null if anyone may call.
    absl::Duration upload_timeout = absl::Minutes(1);
  };

  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(Options options, Router router);
  ~HttpServer();

  // With the port that it got.
  const Address& address() const { return options_.address; }

 private:
  HttpServer(Options options, Router router);
  bool Listen();
  bool OnAccess(MHD_Connection* connection, const char* method, const char* path,
                std::string_view bytes);
  void Run();

  Options options_;
  const Router router_;
  const std::shared_ptr<Poller> poller_ = std::make_shared<Poller>();
  std::map<MHD_Connection*, std::shared_ptr<Exchange>> exchanges_;
  MHD_Daemon* daemon_ = nullptr;
  bool is_stopping_ = false;
  std::thread thread_;
};

}  // namespace tessera
